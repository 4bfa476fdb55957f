"""Refuses what a model does beside its exported ops, as that would be lost without a word."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from lockstep_worker.importer.lowering import Fault


def check_no_hooks(model: Any) -> None:
    for path, module in model.named_modules():
        on_parameters = any(each._backward_hooks for each in module.parameters(recurse=False))
        if module._backward_hooks or module._backward_pre_hooks or on_parameters:
            raise Fault("a hook", path, "may change gradients")


def refuse_hook(*_: Any) -> None:
    raise Fault("register_hook", "", "may change gradients")


def check_no_own_backward(module: Any, arguments: Any, output: Any) -> None:
    waiting = [x.grad_fn for x in tree_leaves(output) if torch.is_tensor(x) and x.grad_fn]
    seen = set(waiting)
    while waiting:
        function = waiting.pop()
        if isinstance(function, torch.autograd.function.BackwardCFunction):
            raise Fault(type(function).__name__, "", "is a backward pass of the model's own")
        new = {each for each, _ in function.next_functions if each is not None} - seen
        seen |= new
        waiting += new


def random_states() -> str:
    return repr([random.getstate(), np.random.get_state()])


@contextlib.contextmanager
def watching(model: Any) -> Iterator[None]:
    """Around an export."""
    check_no_hooks(model)
    states: list[str] = []

    def after_forward(*arguments: Any) -> None:
        check_no_own_backward(*arguments)
        if states.pop() != random_states():
            raise Fault("forward", "", "draws random numbers outside PyTorch")

    with (
        mock.patch.object(torch.Tensor, "register_hook", refuse_hook),
        model.register_forward_pre_hook(lambda *_: states.append(random_states())),
        model.register_forward_hook(after_forward),
    ):
        yield

"""Applies one op of the exported graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from lockstep_worker.importer import Unsupported, values
from lockstep_worker.importer.formulas import FORMULAS
from lockstep_worker.importer.layers import CausalMask, Layers, Weight
from lockstep_worker.importer.values import Value

CASTS = {"to", "_to_copy", "type_as"}
COPIES = {"alias", "clone", "contiguous", "lift_fresh_copy"}
RESHAPES = {"view", "reshape", "_unsafe_view", "view_as", "reshape_as"}
MOVES = set(
    """chunk expand flatten index index_select movedim narrow numpy_T permute repeat
    repeat_interleave roll select slice split split_with_sizes squeeze swapaxes t tensor_split tile
    transpose unbind unflatten unsqueeze""".split()
)
FILLED_LIKE = {"zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
PRODUCTS = {"linear", "addmm", "matmul", "mm"}


def name_of(node: Any) -> str:
    packet = getattr(node.target, "overloadpacket", node.target)
    return str(getattr(packet, "__name__", packet))


def is_constant(argument: Any) -> bool:
    if isinstance(argument, Value):
        return argument.source.op == "constant"
    return not isinstance(argument, Weight | CausalMask)


def concrete(arguments: Any) -> Any:
    return tree_map(lambda x: values.tensor_of(x) if isinstance(x, Value) else x, arguments)


def in_order(node: Any, arguments: list[Any], keywords: dict[str, Any]) -> list[Any]:
    """All of an op's arguments by position, with its defaults."""
    rest = node.target._schema.arguments[len(arguments) :]
    return arguments + [keywords.get(each.name, each.default_value) for each in rest]


class Rules:
    def __init__(self, layers: Layers) -> None:
        self.steps = layers.steps
        self.layers = layers
        self.own_steps: dict[str, Callable[..., Any]] = {
            "linear": layers.linear,
            "addmm": self.addmm,
            "matmul": layers.matmul,
            "mm": layers.matmul,
            "embedding": layers.embedding,
            "dropout": layers.dropout,
            "native_dropout": lambda *arguments: (layers.dropout(*arguments), None),
            "scaled_dot_product_attention": layers.scaled_dot_product_attention,
            "attention": layers.attention,
            "outer": lambda left, right: left.moved(left.codes[:, None]) * right,
        }

    def apply(self, node: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        name, first = name_of(node), arguments[0] if arguments else None
        if name == "getitem":
            return arguments[0][arguments[1]]
        if name == "detach_" and is_constant(first):
            return first
        if name == "causal_mask":
            return CausalMask(first)
        if isinstance(first, Weight | Value) and keeps_values(name, node, first):
            return first
        if isinstance(first, Weight) and len(first.shape) == 2 and transposes(name, arguments):
            return first.transposed()
        if name in RESHAPES and not isinstance(first, CausalMask):
            value = self.as_value(first)
            return value.moved(value.codes.reshape(node.meta["val"].shape))
        if name in FILLED_LIKE:
            arguments = [
                values.constant(self.steps, torch.zeros(arguments[0].shape)),
                *arguments[1:],
            ]
        if name in MOVES and all(map(is_constant, tree_leaves(arguments[1:]))):
            value = self.as_value(first)
            return tree_map(
                value.moved, node.target(value.codes, *concrete(arguments[1:]), **keywords)
            )
        if all(map(is_constant, tree_leaves([arguments, keywords]))):
            return self.evaluate(node, arguments, keywords)
        if not hasattr(node.target, "_schema"):
            raise Unsupported("has no rule")
        return self.compute(name, in_order(node, arguments, keywords))

    def compute(self, name: str, arguments: list[Any]) -> Any:
        if name in self.own_steps:
            return self.own_steps[name](*arguments)
        if name == "index" and len(arguments[1]) == 1:
            return self.layers.embedding(arguments[0], arguments[1][0])
        if name not in FORMULAS and name not in ("cat", "concat", "stack", "detach", "expand_as"):
            raise Unsupported("has no rule")
        arguments = tree_map(
            lambda x: self.as_value(x) if isinstance(x, Weight | CausalMask) else x, arguments
        )
        first = arguments[0]
        if name == "detach":
            return first if first.source.op in ("phase", "ids") else first.apply("detach")
        if name == "expand_as":
            return first.moved(first.codes.expand(arguments[1].shape))
        if name in FORMULAS:
            return FORMULAS[name](*arguments)
        join = torch.stack if name == "stack" else torch.cat
        parts = [part for part in first if part.codes.numel() > 0]
        return values.joined(parts, lambda tensors: join(tensors, arguments[1]))

    def as_value(self, argument: Any) -> Value:
        if isinstance(argument, Weight):
            return argument.as_value(self.steps)
        if not isinstance(argument, Value):
            raise Unsupported("works on the attention's mask, outside one op of attention")
        return argument

    def evaluate(self, node: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            raise Unsupported("draws random numbers")
        on_host = tree_map(
            lambda x: torch.device("cpu") if isinstance(x, torch.device) else x,
            (arguments, keywords),
        )
        arguments, keywords = concrete(on_host)
        result = node.target(*arguments, **keywords)
        if name_of(node) == "arange" and result.tolist() == list(range(values.TOKENS)):
            return values.fresh(self.steps, values.phase([1]), [values.TOKENS], 0)
        return tree_map(
            lambda x: values.constant(self.steps, x) if torch.is_tensor(x) else x, result
        )

    def addmm(self, bias: Any, x: Value, weight: Any, beta: float, alpha: float) -> Value:
        if not isinstance(weight, Weight) or beta != 1 or alpha != 1:
            raise Unsupported("is not a plain linear layer")
        return self.layers.linear(x, weight.transposed(), bias)


def keeps_values(name: str, node: Any, first: Weight | Value) -> bool:
    """Casts are dropped, as the job has its own precision."""
    if name not in CASTS:
        return name in COPIES
    before, after = node.args[0].meta["val"].dtype, node.meta["val"].dtype
    if is_constant(first):
        return bool(before.is_floating_point and after.is_floating_point)
    return bool(after.is_floating_point or not (before.is_floating_point or after == torch.bool))


def transposes(name: str, arguments: list[Any]) -> bool:
    if name == "transpose":
        return bool(arguments[1] % 2 != arguments[2] % 2)
    return name in ("t", "numpy_T") or (name == "permute" and arguments[1][0] % 2 == 1)

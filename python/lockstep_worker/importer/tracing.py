"""Exports a model's forward pass, with attention as one op so that no mask is ever traced."""

import contextlib
import inspect
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from lockstep_worker.importer.lowering import Fault, Lowering, Storage
from lockstep_worker.importer.rules import name_of
from lockstep_worker.importer.unseen import watching
from lockstep_worker.importer.values import TOKENS

IMPLEMENTATION = "lockstep"
PROBED_TOKENS = 32
# Of the tensors that transformers hands to attention, these only serve its other kernels.
IDLE_ARGUMENTS = ("position_ids", "cache_position")

OPS = torch.library.Library("lockstep", "DEF")
OPS.define("causal_mask(int? window, Device device) -> Tensor")
OPS.define(
    "attention(Tensor query, Tensor key, Tensor value, Tensor? mask, float probability, "
    "float? scale, float? cap) -> Tensor"
)
OPS.impl(
    "causal_mask",
    lambda window, device: torch.zeros(1, 1, TOKENS, TOKENS, device=device),
    "CompositeExplicitAutograd",
)
OPS.impl(
    "attention",
    lambda query, key, value, *_: query.new_empty(*query.shape[:-1], value.shape[-1]),
    "CompositeExplicitAutograd",
)


def make_mask(config: Any = None, local_size: int | None = None, **options: Any) -> Any:
    is_chunked = local_size and local_size == getattr(config, "attention_chunk_size", None)
    # transformers asks for vmap when a model brings a rule of its own.
    if is_chunked or options.get("use_vmap") or "allow_is_bidirectional_skip" in options:
        raise Fault("the mask", "", "is not a causal one, with or without a window")
    return torch.ops.lockstep.causal_mask(local_size, torch.device(options.get("device", "cpu")))


def attend(
    module: Any,
    query: Any,
    key: Any,
    value: Any,
    attention_mask: Any,
    dropout: float = 0,
    scaling: float | None = None,
    softcap: float | None = None,
    **options: Any,
) -> tuple[Any, None]:
    for name, option in options.items():
        if torch.is_tensor(option) and name not in IDLE_ARGUMENTS:
            raise Fault("attention", type(module).__name__, f"takes the further tensor {name}")
    result = torch.ops.lockstep.attention(
        query, key, value, attention_mask, dropout, scaling, softcap
    )
    return result.transpose(1, 2).contiguous(), None


@contextlib.contextmanager
def running(model: Any, implementation: str, is_training: bool) -> Iterator[None]:
    """Leaves the model as it was."""
    modes = {module: module.training for module in model.modules()}
    configs = {}
    if transformers := sys.modules.get("transformers"):
        transformers.AttentionInterface.register(IMPLEMENTATION, attend)
        transformers.AttentionMaskInterface.register(IMPLEMENTATION, make_mask)
        parts = [part for part in modes if isinstance(part, transformers.PreTrainedModel)]
        configs = {
            part: (part.config._attn_implementation, getattr(part.config, "use_cache", None))
            for part in parts
        }
    try:
        model.train(is_training)
        for part, (_, uses_cache) in configs.items():
            part.config._attn_implementation = implementation
            if uses_cache:
                part.config.use_cache = False
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
        for part, (earlier, uses_cache) in configs.items():
            part.config._attn_implementation = earlier
            if uses_cache:
                part.config.use_cache = True


def options_for(model: Any, **offered: Any) -> dict[str, Any]:
    taken = inspect.signature(model.forward).parameters
    return {name: value for name, value in offered.items() if name in taken}


def writes_in_place(node: Any) -> bool:
    # torch.tensor() ends in this one.
    if name_of(node) == "detach_" and name_of(node.args[0]) == "lift_fresh_copy":
        return False
    return hasattr(node.target, "_schema") and node.target._schema.is_mutable


def without_writes(program: Any) -> Any:
    """A write changes other views too. Tracing that away takes as long as the export."""
    parts = [part for part in program.graph_module.modules() if hasattr(part, "graph")]
    if not any(writes_in_place(node) for part in parts for node in part.graph.nodes):
        return program
    # It keeps a detach, but forgets a no_grad.
    for part in parts:
        for block in list(part.graph.nodes):
            if name_of(block) == "wrap_with_set_grad_enabled" and not block.args[0]:
                for result in list(block.users):
                    detach_result(part.graph, result)
        part.recompile()
    return program.run_decompositions({})


def detach_result(graph: Any, result: Any) -> None:
    users = [user for user in result.users if user.op != "output"]
    with graph.inserting_after(result):
        detached = graph.call_function(torch.ops.aten.detach.default, (result,))
    detached.meta = dict(result.meta)
    for user in users:
        user.replace_input_with(result, detached)


def export(model: Any) -> Any:
    device = next(model.parameters()).device
    ids = torch.zeros(1, TOKENS, dtype=torch.int64, device=device)
    positions = torch.arange(TOKENS, device=device)[None]
    options = options_for(model, position_ids=positions, use_cache=False)
    try:
        with (
            running(model, IMPLEMENTATION, is_training=True),
            warnings.catch_warnings(action="ignore"),
            torch.enable_grad(),
        ):
            with watching(model):
                program = torch.export.export(model, (ids,), options, strict=False)
            program = without_writes(program)
    except Fault:
        raise
    except Exception as error:  # The model's own code may raise anything.
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        raise Fault("torch.export", "", f"fails with {cause}") from error
    return program


def describe(model: Any, storage: Storage) -> dict[str, Any]:
    return Lowering(model, storage).describe(export(model))


def probe(model: Any, vocabulary: int, most_positions: int | None) -> dict[str, Any]:
    """What the model itself makes of a short row: see runtime/train/probe.h."""
    length = min(PROBED_TOKENS, most_positions or PROBED_TOKENS)
    ids = torch.randint(vocabulary, (length,), generator=torch.Generator().manual_seed(0))
    first = next(model.parameters())
    with running(model, "eager", is_training=False), torch.no_grad():
        output = model(ids[None].to(first.device), **options_for(model, use_cache=False))
    logits = next(x for x in torch.utils._pytree.tree_leaves(output) if torch.is_tensor(x))
    log_probs = logits[0, :-1].float().log_softmax(-1).cpu().gather(1, ids[1:, None]).flatten()
    if not log_probs.isfinite().all():
        raise Fault("forward", "", "gives logits that are not finite")
    return {
        "ids": ids.tolist(),
        "log_probs": log_probs.tolist(),
        "is_rounded": first.dtype != torch.float32,
    }

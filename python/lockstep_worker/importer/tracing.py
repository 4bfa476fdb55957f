"""Exports a model's forward pass, with attention as one op so that no mask is ever traced."""

import contextlib
import inspect
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from lockstep_worker.importer.lowering import Fault, Lowering, Storage
from lockstep_worker.importer.values import TOKENS

IMPLEMENTATION = "lockstep"
PROBED_TOKENS = 32
# Of the tensors that transformers hands to attention, these only serve its other kernels.
IDLE_ARGUMENTS = ("position_ids", "cache_position")

OPS = torch.library.Library("lockstep", "DEF")
OPS.define("causal_mask(int? window) -> Tensor")
OPS.define(
    "attention(Tensor query, Tensor key, Tensor value, Tensor? mask, float probability, "
    "float? scale, float? cap) -> Tensor"
)
OPS.impl(
    "causal_mask", lambda window: torch.zeros(1, 1, TOKENS, TOKENS), "CompositeExplicitAutograd"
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
    return torch.ops.lockstep.causal_mask(local_size)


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
        configs = {part: part.config._attn_implementation for part in parts}
    try:
        model.train(is_training)
        for part in configs:
            part.config._attn_implementation = implementation
        yield
    finally:
        for module, mode in modes.items():
            module.training = mode
        for part, earlier in configs.items():
            part.config._attn_implementation = earlier


def options_for(model: Any, **offered: Any) -> dict[str, Any]:
    taken = inspect.signature(model.forward).parameters
    return {name: value for name, value in offered.items() if name in taken}


def export(model: Any) -> Any:
    device = next(model.parameters()).device
    ids = torch.zeros(1, TOKENS, dtype=torch.int64, device=device)
    positions = torch.arange(TOKENS, device=device)[None]
    options = options_for(model, position_ids=positions, use_cache=False)
    try:
        with (
            running(model, IMPLEMENTATION, is_training=True),
            warnings.catch_warnings(action="ignore"),
        ):
            program = torch.export.export(model, (ids,), options, strict=False)
            schemas = (getattr(node.target, "_schema", None) for node in program.graph.nodes)
            # An op that writes in place changes other views too. This takes as long as the export.
            if any(schema is not None and schema.is_mutable for schema in schemas):
                program = program.run_decompositions({})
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

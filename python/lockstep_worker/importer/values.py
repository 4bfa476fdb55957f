"""Tensors of the exported graph, each as a view of a node.

A view is a tensor of codes: token × the node's size + feature. PyTorch itself applies each reshape,
slice or transpose to the codes, and only arithmetic has to read what became of them.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
import torch

from lockstep_worker.importer import Unsupported, expressions
from lockstep_worker.importer.expressions import Node
from lockstep_worker.importer.patterns import ABSENT, Indices, divisors
from lockstep_worker.importer.steps import POSITIONS, Steps

# The length of the traced row. As it is an unusual size, a range of this length counts positions.
TOKENS = 23
MOST_CODES = 1 << 25
MIXES_TOKENS = "mixes tokens"


@dataclass(frozen=True, eq=False)
class Value:
    """Besides an expression, `source` may be `ids`, a `constant` with its tensor, or a `phase`:
    the position times each of its frequencies."""

    steps: Steps
    source: Node
    codes: Any
    has_tokens: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.codes.shape)

    def moved(self, codes: Any) -> "Value":
        return replace(self, codes=codes)

    def apply(self, op: str, *others: "Term") -> "Value":
        return elementwise(op, [self, *others])

    def __add__(self, other: "Term") -> "Value":
        return self.apply("add", other)

    def __sub__(self, other: "Term") -> "Value":
        return self.apply("subtract", other)

    def __mul__(self, other: "Term") -> "Value":
        return self.apply("multiply", other)

    def __truediv__(self, other: "Term") -> "Value":
        return self.apply("divide", other)

    def __neg__(self) -> "Value":
        return self.apply("negate")


Term = Value | float


def static(steps: Steps, source: Node, shape: Sequence[int]) -> Value:
    if source.size > MOST_CODES:
        raise Unsupported(f"takes a weight of more than {MOST_CODES} elements")
    return Value(steps, source, torch.arange(source.size).reshape(tuple(shape)), False)


def constant(steps: Steps, tensor: Any) -> Value:
    source = Node("constant", tensor.numel(), frozenset(), (), tensor.detach().cpu().flatten())
    return static(steps, source, tensor.shape)


def tensor_of(value: Value) -> Any:
    """Of a constant."""
    return value.source.payload[value.codes]


def fresh(steps: Steps, source: Node, shape: Sequence[int], axis: int | None) -> Value:
    """The node's features in order. `axis` is that of the tokens, if it has any."""
    if axis is None:
        return static(steps, source, shape)
    rest = [*shape[:axis], *shape[axis + 1 :]]
    codes = torch.arange(TOKENS * source.size).reshape(TOKENS, *rest).movedim(0, axis)
    return Value(steps, source, codes, True)


def phase(frequencies: Any) -> Node:
    return expressions.leaf("phase", len(frequencies), np.asarray(frequencies, dtype=np.float32))


def rows_along(codes: Any, axis: int, stride: int) -> Indices | None:
    """The first token's codes, if each later token's lie `stride` further on."""
    rows = codes.movedim(axis, 0).reshape(TOKENS, -1)
    if not torch.equal(rows, rows[0] + stride * torch.arange(TOKENS)[:, None]):
        return None
    first: Indices = rows[0].contiguous().numpy()
    return first


def token_axis(value: Value) -> int | None:
    if not value.has_tokens:
        return None
    for axis, size in enumerate(value.shape):
        if size == TOKENS and rows_along(value.codes, axis, value.source.size) is not None:
            return axis
    raise Unsupported("takes tokens that were picked or moved, where every token needs its logits")


def features_of(value: Value, axis: int | None) -> Node:
    """The node that has a token's elements in the view's order."""
    if axis is None:
        return gathered(value.steps, value.source, value.codes.flatten().contiguous().numpy())
    indices = rows_along(value.codes, axis, value.source.size if value.has_tokens else 0)
    if indices is not None:
        return gathered(value.steps, value.source, indices)
    if value.has_tokens:
        raise Unsupported(MIXES_TOKENS)
    if value.source.op == "constant" and value.source.payload.unique().numel() == 1:
        return features_of(value.moved(torch.zeros_like(value.codes)), axis)
    return looked_up(value, axis)


def looked_up(value: Value, axis: int) -> Node:
    """table[:tokens] is a lookup of each token's position."""
    source = value.source
    width = int(value.codes.select(axis, 1).flatten()[0] - value.codes.flatten()[0])
    indices = rows_along(value.codes, axis, width)
    is_table = source.op == "constant" or (
        source.op == "weight" and source.size == width * max(source.groupings)
    )
    if not is_table or indices is None or indices.max() >= width or source.size % width != 0:
        raise Unsupported("depends on the position in another way than by a table or by angles")
    if source.size == TOKENS * width:
        raise Unsupported("takes a table that is made for the length of each row")
    table = source.payload
    if source.op == "constant":
        table = value.steps.constant(table.float(), [source.size // width, width])
    return gathered(value.steps, value.steps.add("embedding", [POSITIONS, table], width), indices)


def gathered(steps: Steps, source: Node, indices: Indices) -> Node:
    if source.op == "constant":
        return gathered_constant(steps, source.payload.double().numpy(), indices)
    if len(indices) == source.size and (indices == np.arange(source.size)).all():
        return source
    if source.op == "phase":
        return phase(np.where(indices == ABSENT, 0, source.payload[indices]))
    if source.op in ("ids", "logits"):
        raise Unsupported(f"rearranges the {source.op}")
    return steps.combine(lambda nodes: expressions.gather(nodes[0], indices), [source])


def gathered_constant(steps: Steps, numbers: Any, indices: Indices) -> Node:
    chosen = np.where(indices == ABSENT, 0, numbers[indices])
    if (chosen == chosen[0]).all():
        return expressions.leaf("number", len(chosen), float(chosen[0]))
    # Only one period is kept, which the groups share.
    period = min(
        size for size in divisors(len(chosen)) if (chosen.reshape(-1, size) == chosen[:size]).all()
    )
    table = expressions.weight(steps.constant(chosen[:period], [period]), [period])
    return gathered(steps, table, np.arange(len(chosen)) % period)


def elementwise(op: str, terms: Sequence[Term]) -> Value:
    steps = next(term.steps for term in terms if isinstance(term, Value))
    values = [
        x if isinstance(x, Value) else constant(steps, torch.tensor(float(x), dtype=torch.float64))
        for x in terms
    ]
    shape = tuple(torch.broadcast_shapes(*(value.shape for value in values)))
    axes = {
        axis + len(shape) - len(value.shape)
        for value in values
        if (axis := token_axis(value)) is not None
    }
    if len(axes) > 1:
        raise Unsupported(MIXES_TOKENS)
    axis = axes.pop() if axes else None
    values = [value.moved(value.codes.expand(shape)) for value in values]
    if any(value.source.op == "phase" for value in values):
        return fresh(steps, on_phase(op, values, axis), shape, axis)
    return fresh(steps, applied(steps, op, [features_of(x, axis) for x in values]), shape, axis)


def applied(steps: Steps, op: str, operands: list[Node]) -> Node:
    if any(operand.op == "ids" for operand in operands):
        raise Unsupported("computes with the token ids")
    neutral = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}.get(op)
    if operands[-1].op == "number" and operands[-1].payload == neutral:
        return operands[0]
    return steps.combine(lambda nodes: expressions.primitive(op, nodes), operands)


def on_phase(op: str, values: list[Value], axis: int | None) -> Node:
    """Positions can be scaled by constants, and then go into a cosine or a sine."""
    if op in ("multiply", "add"):
        values = sorted(values, key=lambda value: value.source.op != "phase")
    steps, other = values[0].steps, values[-1]
    frequencies = features_of(values[0], axis).payload
    if op in ("cos", "sin"):
        distinct = tuple(dict.fromkeys(frequencies.tolist()))
        indices = np.array([distinct.index(frequency) for frequency in frequencies.tolist()])
        return gathered(steps, steps.angles(distinct), indices + len(distinct) * (op == "sin"))
    if other.source.op == "constant" and axis is not None:
        if (places := rows_along(other.codes, axis, 0)) is not None:
            factors = other.source.payload.float().numpy()[places]
            if op in ("multiply", "divide"):
                return phase(frequencies * factors if op == "multiply" else frequencies / factors)
            if op in ("add", "subtract") and not factors.any():
                return phase(frequencies)
    raise Unsupported("computes with the positions, other than angles")


def reduced(op: str, value: Value, dimensions: Sequence[int]) -> Value:
    """It keeps the dimensions, with size 1."""
    dimensions = sorted(dimension % len(value.shape) for dimension in dimensions)
    axis = token_axis(value)
    if not dimensions or axis in dimensions:
        raise Unsupported(MIXES_TOKENS)
    last = value.moved(value.codes.movedim(dimensions, list(range(-len(dimensions), 0))))
    source = features_of(last, token_axis(last))
    if source.op in ("ids", "phase"):
        raise Unsupported("computes with the token ids or the positions")
    groups = source.size // math.prod(value.shape[dimension] for dimension in dimensions)
    node = value.steps.combine(lambda nodes: expressions.reduction(op, nodes[0], groups), [source])
    shape = [1 if index in dimensions else size for index, size in enumerate(value.shape)]
    return fresh(value.steps, node, shape, axis)


def joined(parts: Sequence[Value], join: Callable[[list[Any]], Any]) -> Value:
    """`join` is cat or stack. Each part is put among absent elements, and they are added."""
    steps = parts[0].steps
    owners = join([torch.full(part.shape, number) for number, part in enumerate(parts)])
    codes = join([part.codes for part in parts])
    tokens = join([part.codes // part.source.size for part in parts])
    whole = Value(steps, expressions.leaf("ids", 1), tokens, all(part.has_tokens for part in parts))
    axis = token_axis(whole)
    if axis is None and any(part.has_tokens for part in parts):
        raise Unsupported("joins tokens with a tensor that has none")
    placed = []
    for number, part in enumerate(parts):
        own = torch.where(owners == number, codes % part.source.size, ABSENT)
        indices = own.flatten().numpy() if axis is None else rows_along(own, axis, 0)
        if indices is None:
            raise Unsupported(MIXES_TOKENS)
        placed.append(gathered(steps, part.source, indices))
    phases = [node.payload for node in placed if node.op == "phase"]
    if phases and len(phases) < len(placed):
        raise Unsupported("computes with the positions, other than angles")
    total = (
        phase(sum(phases)) if phases else reduce(lambda a, b: applied(steps, "add", [a, b]), placed)
    )
    return fresh(steps, total, codes.shape, axis)


def stored(value: Value) -> Value:
    """The same value as a tensor of its own, in the job's precision."""
    axis = token_axis(value)
    return fresh(value.steps, value.steps.store(features_of(value, axis)), value.shape, axis)

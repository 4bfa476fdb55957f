"""Arithmetic on a token's features, and its text as in runtime/rowwise/text.h.

A node stands for all features of a token. A rowwise op works on groups of them, so each node knows
into how many groups it could be cut, and an expression takes the most that all of its nodes allow.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lockstep_worker.importer.patterns import Indices, Pattern, divisors, patterns_by_groups

Operand = int | str  # The result of a step, or a weight's name.
LEAVES = ("activation", "angles", "weight")


@dataclass(frozen=True, eq=False)
class Node:
    """`op` is a primitive, sum, max, gather, number, one of LEAVES, or a source of values.py."""

    op: str
    size: int
    groupings: frozenset[int]
    operands: tuple["Node", ...] = ()
    payload: Any = None
    has_activations: bool = False


def leaf(op: str, size: int, payload: Any = None) -> Node:
    return Node(op, size, divisors(size), (), payload, op == "activation")


def weight(name: str, shape: list[int]) -> Node:
    """A group has whole rows of a matrix."""
    size = shape[0] * shape[-1] if len(shape) == 2 else shape[0]
    return Node("weight", size, divisors(shape[0]), (), name)


def primitive(op: str, operands: list[Node]) -> Node:
    groupings = frozenset.intersection(*(operand.groupings for operand in operands))
    has_activations = any(operand.has_activations for operand in operands)
    return Node(op, operands[0].size, groupings, tuple(operands), None, has_activations)


def reduction(op: str, source: Node, groups: int) -> Node:
    return Node(op, groups, source.groupings & {groups}, (source,), None, source.has_activations)


def gather(source: Node, indices: Indices) -> Node:
    # Each group computes what it shares anew, which must be cheap.
    can_be_shared = 1 in source.groupings and not (source.has_activations and source.operands)
    patterns = patterns_by_groups(indices, source.size)
    groupings = frozenset(
        groups
        for groups, pattern in patterns.items()
        if (can_be_shared if pattern.is_shared else groups in source.groupings)
    )
    return Node("gather", len(indices), groupings, (source,), patterns, source.has_activations)


def nodes_under(root: Node) -> set[Node]:
    found, waiting = {root}, [root]
    while waiting:
        new = set(waiting.pop().operands) - found
        found |= new
        waiting += new
    return found


@dataclass(frozen=True)
class Label:
    name: str
    width: int


class Writer:
    """`stored` has the leaves that stand for nodes which are tensors already."""

    def __init__(self, root: Node, stored: Mapping[Node, Node]) -> None:
        self.groups = max(root.groupings)
        self.stored = stored
        self.inputs: list[Operand] = []
        self.statements: dict[str, str] = {}
        self.written: dict[tuple[Node, bool], Label] = {}
        result = self.widened(self.write(root, False), root.size // self.groups)
        lines = [f"{name} = {words}" for words, name in self.statements.items()]
        self.text = "v1: " + "; ".join(line.partition("#")[0] for line in lines)
        self.text += f"; return {result.name}"

    def state(self, width: int, *words: object) -> Label:
        text = " ".join(word.name if isinstance(word, Label) else str(word) for word in words)
        return Label(self.statements.setdefault(text, f"v{len(self.statements)}"), width)

    def widened(self, label: Label, width: int) -> Label:
        return label if label.width == width else self.state(width, "expand", label, width)

    def width_of(self, node: Node, is_shared: bool) -> int:
        return node.size if is_shared else node.size // self.groups

    def write(self, node: Node, is_shared: bool) -> Label:
        node = self.stored.get(node, node)
        if (node, is_shared) not in self.written:
            self.written[node, is_shared] = self.write_anew(node, is_shared)
        return self.written[node, is_shared]

    def write_anew(self, node: Node, is_shared: bool) -> Label:
        width = self.width_of(node, is_shared)
        if node.op == "number":
            return self.state(1, "number", node.payload)
        if node.op in LEAVES:
            kind = ("shared_" if is_shared else "") + ("weight" if node.op == "weight" else "token")
            self.inputs.append(node.payload)
            # The remark tells two inputs of one kind and width apart.
            return self.state(width, kind, f"{width}#{len(self.inputs)}")
        if node.op == "gather":
            pattern = node.payload[1 if is_shared else self.groups]
            return self.write_gather(node.operands[0], pattern, is_shared, width)
        operands = [self.write(operand, is_shared) for operand in node.operands]
        if node.op in ("sum", "max"):
            whole = self.widened(operands[0], self.width_of(node.operands[0], is_shared))
            return self.state(1, node.op, whole)
        return self.state(max(operand.width for operand in operands), node.op, *operands)

    def write_gather(self, source: Node, pattern: Pattern, is_shared: bool, width: int) -> Label:
        is_shared |= pattern.is_shared
        label = self.write(source, is_shared)
        if not pattern.runs:
            return label
        label = self.widened(label, self.width_of(source, is_shared))
        parts = []
        for run in pattern.runs:
            part = label
            if run.count < label.width:
                slice_words = (run.source_start, run.source_step, run.count)
                part = self.state(run.count, "take", label, *slice_words)
            if run.count < width:
                part = self.state(width, "place", part, run.start, run.step, width)
            parts.append(part)
        total = parts[0]
        for part in parts[1:]:
            total = self.state(width, "add", total, part)
        return total

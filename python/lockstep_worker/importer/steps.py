"""The steps of a description, as they are made and as they are nested into modules' calls."""

import hashlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from lockstep_worker.importer import Unsupported, expressions
from lockstep_worker.importer.expressions import Node, Operand

Step = dict[str, Any]
Call = tuple[str, str]  # What tells it from other calls of its module, and the module's path.

IDS, POSITIONS = 0, 1
# Well below the limits of one op, as its gradient is larger.
MOST_NODES = 48
MOST_TENSORS = 8
MOST_CONSTANTS = 1 << 21


class Steps:
    def __init__(self) -> None:
        self.calls: tuple[Call, ...] = ()  # That new steps are in, from the outermost.
        self.made: list[tuple[tuple[Call, ...], Step]] = []
        self.constants: dict[str, dict[str, Any]] = {}
        self.stored: dict[Node, Node] = {}
        self.known_angles: dict[tuple[float, ...], Node] = {}
        self.results = itertools.count(POSITIONS + 1)

    def add(self, op: str, inputs: list[Operand], size: int, **settings: Any) -> Node:
        given = {key: value for key, value in settings.items() if value is not None}
        step: Step = {"op": op, "inputs": inputs, "outputs": [next(self.results)], **given}
        self.made.append((self.calls, step))
        return expressions.leaf("activation", size, step["outputs"][0])

    def angles(self, frequencies: tuple[float, ...]) -> Node:
        """The cosines and then the sines. They come first, as all layers share them."""
        if frequencies not in self.known_angles:
            made = self.add("angles", [], 2 * len(frequencies), frequencies=frequencies)
            self.made.insert(0, ((), self.made.pop()[1]))
            self.known_angles[frequencies] = expressions.leaf("angles", made.size, made.payload)
        return self.known_angles[frequencies]

    def constant(self, values: Any, shape: list[int]) -> str:
        """The name of a frozen weight whose values are part of the description."""
        floats = np.asarray(values, dtype=np.float32).flatten()
        if floats.size > MOST_CONSTANTS or not np.isfinite(floats).all():
            raise Unsupported(
                f"needs a constant that is not finite, or past {MOST_CONSTANTS} numbers"
            )
        name = (
            "constant." + hashlib.sha256(floats.tobytes() + repr(shape).encode()).hexdigest()[:16]
        )
        entry = {"name": name, "shape": shape, "is_frozen": True, "values": floats.tolist()}
        self.constants.setdefault(name, entry)
        return name

    def store(self, node: Node, is_float32: bool = False) -> Node:
        """A leaf with the node's values, in the job's precision unless they are kept in float32."""
        if node.op != "activation" and node not in self.stored:
            if not any(
                part.op in ("activation", "angles") for part in expressions.nodes_under(node)
            ):
                raise Unsupported("needs a tensor that is computed from parameters alone")
            writer = expressions.Writer(node, self.stored)
            settings = {"expression": writer.text, "features": node.size, "is_float32": is_float32}
            self.stored[node] = self.add("rowwise", writer.inputs, node.size, **settings)
        return self.stored.get(node, node)

    def combine(self, make: Callable[[list[Node]], Node], operands: list[Node]) -> Node:
        """Stores the operands first if they do not go into one expression with the new node."""
        node = make([self.stored.get(operand, operand) for operand in operands])
        if not fits_one_op(node):
            node = make([self.store(x, True) if x.has_activations else x for x in operands])
        if not node.groupings:
            raise Unsupported("moves features in another pattern than a few slices of each group")
        return node


def fits_one_op(root: Node) -> bool:
    nodes = expressions.nodes_under(root)
    tensors = sum(node.op in expressions.LEAVES for node in nodes)
    return bool(root.groupings) and len(nodes) <= MOST_NODES and tensors <= MOST_TENSORS


def all_steps(steps: list[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from all_steps(step.get("steps", []))


def nested(
    made: list[tuple[tuple[Call, ...], Step]], needed: set[Operand], depth: int = 0
) -> list[Step]:
    """Leaves out what the results `needed` do not depend on, and adds what they do to that set."""
    parts = [
        list(part) for _, part in itertools.groupby(made, lambda entry: entry[0][depth : depth + 1])
    ]
    steps: list[Step] = []
    for part in reversed(parts):
        calls = part[0][0]
        if len(calls) > depth:
            steps[:0] = nested_call(calls[depth][1], part, needed, depth)
            continue
        for _, step in reversed(part):
            if step["outputs"][0] in needed:
                needed.update(step["inputs"])
                steps.insert(0, step)
    return steps


def nested_call(
    path: str, made: list[tuple[tuple[Call, ...], Step]], needed: set[Operand], depth: int
) -> list[Step]:
    results = [step["outputs"][0] for _, step in made]
    outputs = [result for result in results if result in needed]
    body = nested(made, needed, depth + 1)
    reads = [operand for step in all_steps(body) for operand in step["inputs"]]
    given = [operand for operand in reads if isinstance(operand, int) and operand not in results]
    if not given:
        return body
    # A plan's annotations on a module's input apply to the first tensor that it reads.
    return [{"op": "call", "module": path, "inputs": given[:1], "outputs": outputs, "steps": body}]

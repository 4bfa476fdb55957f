"""Walks an exported forward pass, and describes it."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.node import map_arg

from lockstep_worker.importer import Unsupported, expressions, values
from lockstep_worker.importer.layers import Layers, Weight
from lockstep_worker.importer.rules import PRODUCTS, Rules, name_of
from lockstep_worker.importer.steps import POSITIONS, Call, Step, Steps, all_steps, nested
from lockstep_worker.importer.values import Value

VERSION = 1
# What older files hold of masks and frequencies, which the models now compute.
OLD_BUFFERS = ["rotary_emb.inv_freq", ".attention.bias", ".attn.bias", ".masked_bias"]


@dataclass
class Fault(Exception):
    op: str
    module: str
    reason: str

    def __str__(self) -> str:
        return f"{self.op} in {self.module or 'the root module'} {self.reason}"


@dataclass(frozen=True)
class Storage:
    """By the names of a model's parameters and buffers."""

    names: Mapping[str, str] = field(default_factory=dict)  # In its files, where those differ.
    # The mean and the deviation of a random start.
    starts: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # A model that was made from its config has not got the values of the buffers in its files.
    has_stored_buffers: bool = True


def calls_of(node: Any) -> tuple[Call, ...]:
    stack = node.meta.get("nn_module_stack", {})
    return tuple((key, path) for key, (path, _) in stack.items() if path)


def needed_for(results: list[Any]) -> set[Any]:
    found, waiting = set(results), list(results)
    while waiting:
        new = set(waiting.pop().all_input_nodes) - found
        found |= new
        waiting += new
    return found


class Lowering:
    def __init__(self, model: Any, storage: Storage) -> None:
        self.model = model
        self.storage = storage
        self.steps = Steps()
        self.layers = Layers(self.steps)
        self.rules = Rules(self.layers)
        self.head: Any = None
        self.names_by_parameter: dict[int, list[str]] = {}
        for name, parameter in model.named_parameters(remove_duplicate=False):
            self.names_by_parameter.setdefault(id(parameter), []).append(name)

    def describe(self, program: Any) -> dict[str, Any]:
        module, signature = program.graph_module, program.graph_signature
        outputs = zip(module.graph.output_node().args[0], signature.output_specs, strict=True)
        results = [node for node, spec in outputs if spec.kind == OutputKind.USER_OUTPUT and node]
        needed = needed_for(results[:1])
        products = [
            node for node in module.graph.nodes if node in needed and name_of(node) in PRODUCTS
        ]
        if not products:
            raise Fault("forward", "", "returns no logits of a linear layer")
        self.head = products[-1]
        placeholders = module.graph.find_nodes(op="placeholder")
        read = {
            spec.target
            for node, spec in zip(placeholders, signature.input_specs, strict=True)
            if node in needed
        }
        for spec in signature.output_specs:
            if spec.kind != OutputKind.USER_OUTPUT and spec.target and spec.target in read:
                raise Fault("forward", "", f"changes {spec.target}, and also reads it")
        known = {
            node: self.input_for(spec, program)
            for node, spec in zip(placeholders, signature.input_specs, strict=True)
            if node in needed
        }
        (logits,) = self.run(module, known, results[:1])
        try:
            self.layers.finish_head(logits)
        except Unsupported as reason:
            raise Fault("the result", "", str(reason)) from None
        return self.description(nested(self.steps.made, set(self.layers.head["outputs"])))

    def input_for(self, spec: Any, program: Any) -> Any:
        if spec.kind == InputKind.PARAMETER:
            parameter = self.model.get_parameter(spec.target)
            if parameter.ndim not in (1, 2):
                module, _, name = spec.target.rpartition(".")
                raise Fault(f"the parameter {name}", module, f"has {parameter.ndim} dimensions")
            names = self.names_by_parameter[id(parameter)]
            owners = tuple(name.removesuffix(".weight") for name in names)
            return Weight(self.stored_name(names[0]), tuple(parameter.shape), owners)
        if spec.kind == InputKind.BUFFER:
            is_stored = spec.persistent and not spec.target.endswith(tuple(OLD_BUFFERS))
            if is_stored and not self.storage.has_stored_buffers:
                module, _, name = spec.target.rpartition(".")
                reason = "is persistent, but only parameters are loaded and saved"
                raise Fault(f"the buffer {name}", module, reason)
            return values.constant(self.steps, self.model.get_buffer(spec.target))
        if spec.kind == InputKind.CONSTANT_TENSOR:
            return values.constant(self.steps, program.constants[spec.target])
        is_positions = spec.arg.name == "position_ids"
        source = values.phase([1]) if is_positions else expressions.leaf("ids", 1)
        return values.fresh(self.steps, source, [1, values.TOKENS], 1)

    def run(self, module: Any, known: dict[Any, Any], results: list[Any]) -> list[Any]:
        needed = needed_for(results)
        uses = Counter(used for node in needed for used in node.all_input_nodes) + Counter(results)
        for node in module.graph.nodes:
            if node not in needed or node.op != "call_function":
                continue
            self.steps.calls = calls = calls_of(node)
            self.layers.is_at_head = node is self.head
            try:
                result = self.apply(module, node, known)
                leaves = any(calls_of(user) != calls for user in node.users if user in needed)
                # As in a model that is written by hand, a module's inputs and results are tensors.
                if leaves and isinstance(result, Value) and result.source.has_activations:
                    result = values.stored(result)
            except Unsupported as reason:
                raise Fault(name_of(node), calls[-1][1] if calls else "", str(reason)) from None
            known[node] = result
            # Kept to the end, the views' codes would take a gigabyte for an 8B model.
            for used in node.all_input_nodes:
                uses[used] -= 1
                if uses[used] == 0:
                    known.pop(used, None)
        return [known[result] for result in results]

    def apply(self, module: Any, node: Any, known: dict[Any, Any]) -> Any:
        arguments, keywords = map_arg((node.args, node.kwargs), lambda each: known.get(each, each))
        if name_of(node) not in ("wrap_with_set_grad_enabled", "wrap_with_autocast"):
            return self.rules.apply(node, list(arguments), dict(keywords))
        start = next(
            index for index, each in enumerate(arguments) if isinstance(each, torch.fx.Node)
        )
        body = getattr(module, arguments[start].target)
        given = dict(
            zip(body.graph.find_nodes(op="placeholder"), arguments[start + 1 :], strict=True)
        )
        results = self.run(body, given, list(body.graph.output_node().args[0]))
        has_gradient = name_of(node) == "wrap_with_autocast" or arguments[0]
        return results if has_gradient else [self.detached(result) for result in results]

    def detached(self, result: Any) -> Any:
        value = self.rules.as_value(result)
        parts = expressions.nodes_under(value.source)
        return (
            value.apply("detach") if any(x.op in ("activation", "weight") for x in parts) else value
        )

    def stored_name(self, name: str) -> str:
        return self.storage.names.get(name, name)

    def description(self, steps: list[Step]) -> dict[str, Any]:
        used = {operand for step in all_steps(steps) for operand in step["inputs"]}
        weights = [entry for entry in self.weights() if entry["name"] in used]
        rows = {entry["name"]: entry["shape"][0] for entry in weights}
        tables = [step["inputs"] for step in all_steps(steps) if step["op"] == "embedding"]
        vocabulary = rows[self.layers.head["inputs"][1]]
        if any(rows[table] != vocabulary for ids, table in tables if ids != POSITIONS):
            raise Fault("embedding", "", "has another vocabulary than the head")
        mark_kinds(steps)
        stored = map(self.stored_name, self.model.state_dict(keep_vars=True))
        counts = self.layers.heads or [(1, 1)]
        return {
            "version": VERSION,
            "vocabulary": vocabulary,
            "heads": [math.gcd(*each) for each in zip(*counts, strict=True)],
            "most_positions": min(
                (rows[table] for ids, table in tables if ids == POSITIONS), default=None
            ),
            "redundant_tensors": [name for name in stored if name not in used] + OLD_BUFFERS,
            "transposed_tensors": [name for name, flag in self.layers.transposed.items() if flag],
            "unused_parameters": [
                each["name"]
                for each in self.weights()
                if each["name"] not in used and "values" not in each
            ],
            "weights": weights,
            "steps": steps,
        }

    def weights(self) -> list[dict[str, Any]]:
        entries = []
        for name, parameter in self.model.named_parameters():
            stored, shape = self.stored_name(name), list(parameter.shape)
            mean, deviation = self.storage.starts.get(name, (0, 0.02))
            entries.append(
                {
                    "name": stored,
                    "shape": shape[::-1] if self.layers.transposed.get(stored) else shape,
                    "mean": mean,
                    "deviation": deviation,
                    "is_frozen": not parameter.requires_grad,
                }
            )
        return entries + list(self.steps.constants.values())


def mark_kinds(steps: list[Step], is_in_layer: bool = False) -> None:
    """A layer is the outermost numbered module around an attention."""
    for call in (step for step in steps if step["op"] == "call"):
        attends = any(step["op"] == "attention" for step in all_steps(call["steps"]))
        is_layer = attends and not is_in_layer and bool(re.search(r"(^|\.)\d+$", call["module"]))
        if is_layer:
            call["kind"] = "layer"
        elif any(step["op"] == "attention" for step in call["steps"]):
            call["kind"] = "attention"
        mark_kinds(call["steps"], is_in_layer or is_layer)

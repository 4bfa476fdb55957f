"""The ops that are steps of their own: products, lookups, attention, dropout and the head."""

from dataclasses import dataclass, replace
from typing import Any

from lockstep_worker.importer import Unsupported, expressions, values
from lockstep_worker.importer.expressions import Node, Operand
from lockstep_worker.importer.steps import IDS, POSITIONS, Step, Steps
from lockstep_worker.importer.values import Value

LARGEST_HEAD = 256


@dataclass(frozen=True)
class Weight:
    """A parameter, before any arithmetic. As a Value, a large one would have too many codes."""

    name: str
    shape: tuple[int, ...]
    owners: tuple[str, ...]  # The modules whose `weight` it is.
    is_transposed: bool = False

    def transposed(self) -> "Weight":
        return replace(self, is_transposed=not self.is_transposed)

    def as_value(self, steps: Steps) -> Value:
        value = values.static(steps, expressions.weight(self.name, list(self.shape)), self.shape)
        return value.moved(value.codes.t()) if self.is_transposed else value


@dataclass(frozen=True)
class CausalMask:
    window: int | None


def tensor_of(value: Any) -> Operand:
    if not isinstance(value, Value) or not value.source.has_activations:
        raise Unsupported("takes something other than an activation")
    operand: Operand = values.stored(value).source.payload
    return operand


class Layers:
    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self.is_at_head = False
        self.head: Step = {}
        self.transposed: dict[str, bool] = {}  # By matrix: whether files hold [inputs, outputs].
        self.heads: list[tuple[int, int]] = []  # Of queries and of keys, in each attention.

    def use_matrix(self, weight: Any) -> dict[str, Any]:
        """The settings of a step that uses it."""
        if not isinstance(weight, Weight) or len(weight.shape) != 2:
            raise Unsupported("needs a parameter of two dimensions as its matrix")
        if self.transposed.setdefault(weight.name, weight.is_transposed) != weight.is_transposed:
            raise Unsupported(f"uses {weight.name} the other way round than an earlier op")
        return {"is_own": bool(self.steps.calls) and self.steps.calls[-1][1] in weight.owners}

    def linear(self, x: Value, weight: Any, bias: Any = None) -> Value:
        settings = self.use_matrix(weight)
        axis = values.token_axis(x)
        if (
            axis is None
            or x.codes.numel() != values.TOKENS * x.shape[-1]
            or axis == len(x.shape) - 1
        ):
            raise Unsupported("works on something other than all features of each token")
        if bias is not None and (self.is_at_head or not isinstance(bias, Weight)):
            raise Unsupported("is a head with a bias" if self.is_at_head else "has a computed bias")
        outputs = weight.shape[weight.is_transposed]
        inputs = [tensor_of(x), weight.name, *([] if bias is None else [bias.name])]
        node = self.steps.add("head" if self.is_at_head else "linear", inputs, outputs, **settings)
        if self.is_at_head:
            self.head = self.steps.made[-1][1]
            node = expressions.leaf("logits", outputs)
        return values.fresh(self.steps, node, [*x.shape[:-1], outputs], axis)

    def matmul(self, left: Any, right: Any) -> Value:
        if isinstance(left, Value) and isinstance(right, Weight):
            return self.linear(left, right.transposed())
        if isinstance(left, Value) and isinstance(right, Value) and left.shape[-1] == 1:
            return left * right
        raise Unsupported("multiplies two tensors, where only one and a parameter would do")

    def embedding(
        self, table: Any, ids: Any, padding: int = -1, by_frequency: bool = False, *_: Any
    ) -> Value:
        axis = values.token_axis(ids) if isinstance(ids, Value) else None
        source = None if axis is None else values.features_of(ids, axis)
        is_positions = (
            source is not None and source.op == "phase" and source.payload.tolist() == [1]
        )
        if source is None or not (source.op == "ids" or is_positions) or by_frequency:
            raise Unsupported("looks up something other than the token ids or the positions")
        settings: dict[str, Any] = {"padding": padding if padding >= 0 else None}
        if isinstance(table, Value) and table.source.op == "constant" and len(table.shape) == 2:
            name = self.steps.constant(values.tensor_of(table).float(), list(table.shape))
            width = table.shape[1]
        else:
            settings |= self.use_matrix(table)
            name, width = table.name, table.shape[not table.is_transposed]
        node = self.steps.add(
            "embedding", [POSITIONS if is_positions else IDS, name], width, **settings
        )
        return values.fresh(self.steps, node, [*ids.shape, width], axis)

    def dropout(self, x: Value, probability: float, is_training: bool) -> Value:
        if probability == 0 or not is_training:
            return x
        size = x.codes.numel() // values.TOKENS
        node = self.steps.add("dropout", [tensor_of(x)], size, probability=probability)
        return values.fresh(self.steps, node, x.shape, values.token_axis(x))

    def attention(
        self,
        query: Value,
        key: Value,
        value: Value,
        mask: Any,
        probability: float,
        scale: float | None,
        cap: float | None,
    ) -> Value:
        """All are [1, heads, tokens, features], and so is the result."""
        if not isinstance(mask, CausalMask):
            raise Unsupported("has a mask of its own or none, where is_causal=True is needed")
        if any(len(x.shape) != 4 or values.token_axis(x) != 2 for x in (query, key, value)):
            raise Unsupported("needs tensors of [rows, heads, tokens, features]")
        size = query.shape[-1]
        if key.shape != value.shape or size > LARGEST_HEAD:
            raise Unsupported(f"needs keys and values of one size, up to {LARGEST_HEAD} a head")
        self.heads.append((query.shape[1], key.shape[1]))
        settings = {"scale": scale, "window": mask.window, "cap": cap, "probability": probability}
        inputs = [tensor_of(x) for x in (query, key, value)]
        node = self.steps.add(
            "attention", inputs, query.shape[1] * size, head_size=size, **settings
        )
        return values.fresh(self.steps, node, query.shape, 2)

    def scaled_dot_product_attention(
        self,
        query: Value,
        key: Value,
        value: Value,
        mask: Any,
        probability: float,
        is_causal: bool,
        scale: float | None,
        *_: Any,
    ) -> Value:
        mask = CausalMask(None) if is_causal and mask is None else mask
        return self.attention(query, key, value, mask, probability, scale, None)

    def finish_head(self, logits: Any) -> None:
        """What follows the last product must come to cap × tanh(product / cap) / temperature."""
        if not isinstance(logits, Value) or logits.shape[:-1] != (1, values.TOKENS):
            raise Unsupported("is not the logits of every token")
        node, outer = without_factor(values.features_of(logits, 1))
        if node.op == "tanh":
            node, inner = without_factor(node.operands[0])
            self.head["cap"] = 1 / inner
            outer *= inner
        if node.op != "logits" or outer <= 0:
            raise Unsupported("does more to the logits than to scale them and to cap them by tanh")
        if abs(outer - 1) > 1e-12:
            self.head["temperature"] = 1 / outer


def without_factor(node: Node) -> tuple[Node, float]:
    factor = 1.0
    while node.op in ("multiply", "divide"):
        left, right = node.operands
        if node.op == "multiply" and left.op == "number":
            left, right = right, left
        if right.op != "number":
            break
        factor *= right.payload if node.op == "multiply" else 1 / right.payload
        node = left
    return node, factor

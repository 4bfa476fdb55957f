"""PyTorch's functions of a token's features, in the primitives of a rowwise op.

Each takes the arguments of its ATen op, in their order and with their defaults filled in.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from lockstep_worker.importer import Unsupported
from lockstep_worker.importer.values import Term, Value, elementwise, reduced

FLOAT32_EPSILON = 2.0**-23
Dimensions = Sequence[int] | None


def select(condition: Term, if_so: Term, if_not: Term) -> Value:
    return elementwise("select", [condition, if_so, if_not])


def greater(left: Term, right: Term) -> Value:
    return elementwise("greater", [left, right])


def one_minus(x: Value) -> Value:
    return elementwise("subtract", [1, x])


def reciprocal(x: Value) -> Value:
    return elementwise("divide", [1, x])


def rsqrt(x: Value) -> Value:
    return reciprocal(x.apply("sqrt"))


def flat_root(x: Value) -> Value:
    """Its slope at 0 is 0, as that of PyTorch's norms is."""
    is_zero = x.apply("equal", 0)
    return select(is_zero, 0, select(is_zero, 1, x).apply("sqrt"))


def scaled(term: Term, factor: float) -> Term:
    return term if factor == 1 else term * factor


def divide(left: Value, right: Term, rounding_mode: str | None = None) -> Value:
    if rounding_mode is not None:
        raise Unsupported("rounds its quotient")
    return left / right


def power(x: Term, exponent: Term) -> Value:
    if not isinstance(x, Value) or isinstance(exponent, Value):
        raise Unsupported("has a tensor as its exponent")
    if exponent < 0:
        return reciprocal(power(x, -exponent))
    if exponent in (0.5, 1):
        return x if exponent == 1 else x.apply("sqrt")
    if exponent not in range(2, 17):
        raise Unsupported(f"has the exponent {exponent}")
    root = power(x, exponent // 2)
    return root * root if exponent % 2 == 0 else root * root * x


def relu(x: Value) -> Value:
    """Its slope at 0 is 0, and it lets a NaN through."""
    return select(greater(x, 0), x, x.apply("maximum", 0).apply("detach"))


def gelu(x: Value, approximate: str) -> Value:
    if approximate == "none":
        return x * 0.5 * ((x * math.sqrt(0.5)).apply("erf") + 1)
    return x * (x * math.sqrt(8 / math.pi) * (x * x * 0.044715 + 1)).apply("sigmoid")


def softplus(x: Value, beta: float, threshold: float) -> Value:
    return select(greater(x * beta, threshold), x, (x * beta).apply("softplus") / beta)


def elu(x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    negative = (clamp(x, None, 0) * input_scale).apply("expm1") * alpha
    return select(greater(x, 0), x, negative) * scale


def clamp(x: Value, least: Term | None, most: Term | None) -> Value:
    if least is not None:
        x = select(greater(least, x), least, x)
    return x if most is None else select(greater(x, most), most, x)


def maximum(left: Value, *others: Any) -> Value:
    if len(others) != 1:
        raise Unsupported("is a reduction, for which only amax has a rule")
    return left.apply("maximum", *others)


def minimum(left: Value, *others: Any) -> Value:
    return -maximum(-left, *(-other for other in others))


def kept(result: Value, dimensions: Dimensions, keepdim: bool) -> Value:
    return result if keepdim else result.moved(result.codes.squeeze(tuple(dimensions or ())))


def count_of(x: Value, dimensions: Dimensions) -> int:
    return math.prod(x.shape[dimension] for dimension in dimensions or ())


def total(x: Value, dimensions: Dimensions = None, keepdim: bool = False, *_: Any) -> Value:
    return kept(reduced("sum", x, dimensions or ()), dimensions, keepdim)


def mean(x: Value, dimensions: Dimensions = None, keepdim: bool = False, *_: Any) -> Value:
    return total(x, dimensions, keepdim) / count_of(x, dimensions)


def variance(x: Value, dimensions: Dimensions, correction: float | None, keepdim: bool) -> Value:
    centred = x - mean(x, dimensions, True)
    count = count_of(x, dimensions) - (1 if correction is None else correction)
    return total(centred * centred, dimensions, keepdim) / count


def vector_norm(x: Value, order: float, dimensions: Dimensions, keepdim: bool, *_: Any) -> Value:
    if order != 2:
        raise Unsupported(f"has the order {order}")
    return flat_root(total(x * x, dimensions, keepdim))


def softmax(x: Value, dimension: int, *_: Any) -> Value:
    exponentials = (x - reduced("max", x, [dimension]).apply("detach")).apply("exp")
    return exponentials / total(exponentials, [dimension], True)


def rms_norm(x: Value, shape: Sequence[int], weight: Value | None, epsilon: float | None) -> Value:
    squares = mean(x * x, range(-len(shape), 0), True)
    normed = x * rsqrt(squares + (FLOAT32_EPSILON if epsilon is None else epsilon))
    return normed if weight is None else normed * weight


def layer_norm(
    x: Value,
    shape: Sequence[int],
    weight: Value | None,
    bias: Value | None,
    epsilon: float,
    *_: Any,
) -> Value:
    normed = rms_norm(x - mean(x, range(-len(shape), 0), True), shape, weight, epsilon)
    return normed if bias is None else normed + bias


def unary(op: str) -> Callable[[Value], Value]:
    return lambda x: x.apply(op)


PRIMITIVES = "abs sqrt exp expm1 log log1p tanh sigmoid erf sin cos".split()

FORMULAS: dict[str, Callable[..., Value]] = {
    **{op: unary(op) for op in PRIMITIVES},
    "neg": unary("negate"),
    "add": lambda left, right, alpha: left + scaled(right, alpha),
    "sub": lambda left, right, alpha: left - scaled(right, alpha),
    "rsub": lambda left, right, alpha: elementwise("subtract", [right, scaled(left, alpha)]),
    "mul": lambda left, right: left * right,
    "div": divide,
    "reciprocal": reciprocal,
    "rsqrt": rsqrt,
    "square": lambda x: x * x,
    "pow": power,
    "maximum": maximum,
    "max": maximum,
    "minimum": minimum,
    "min": minimum,
    "gt": greater,
    "lt": lambda left, right: greater(right, left),
    "ge": lambda left, right: one_minus(greater(right, left)),
    "le": lambda left, right: one_minus(greater(left, right)),
    "where": select,
    "masked_fill": lambda x, mask, filler: select(mask, filler, x),
    "clamp": clamp,
    "clip": clamp,
    "hardtanh": clamp,
    "clamp_min": lambda x, least: clamp(x, least, None),
    "clamp_max": lambda x, most: clamp(x, None, most),
    "relu": relu,
    "leaky_relu": lambda x, slope: select(greater(x, 0), x, x * slope),
    "elu": elu,
    "silu": lambda x: x * x.apply("sigmoid"),
    "gelu": gelu,
    "mish": lambda x: x * x.apply("softplus").apply("tanh"),
    "softplus": softplus,
    "log_sigmoid": lambda x: -(-x).apply("softplus"),
    "sum": total,
    "mean": mean,
    "amax": lambda x, dimensions, keepdim: kept(reduced("max", x, dimensions), dimensions, keepdim),
    "var": variance,
    "std": lambda *arguments: flat_root(variance(*arguments)),
    "linalg_vector_norm": vector_norm,
    "softmax": softmax,
    "rms_norm": rms_norm,
    "layer_norm": layer_norm,
}

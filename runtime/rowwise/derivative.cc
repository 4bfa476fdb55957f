#include "runtime/rowwise/derivative.h"

#include <algorithm>
#include <numbers>
#include <set>

namespace lockstep::rowwise {
namespace {

using enum Op;

// The slopes at kinks are PyTorch's: 0 for |x| at 0, and equal shares for tied maxima.
std::optional<Value> through_unary(Value y, Value gradient) {
  const Value x = y.operand(0);
  switch (y.node().op) {
    case kNegate:
      return -gradient;
    case kAbs:
      return gradient * ((x > 0) - (0 > x));
    case kSqrt:
      return gradient / (2 * y);
    case kExp:
      return gradient * y;
    case kExpm1:
      return gradient * apply(kExp, {x});
    case kLog:
      return gradient / x;
    case kLog1p:
      return gradient / (1 + x);
    case kTanh:
      return gradient * (1 - y * y);
    case kSigmoid:
      return gradient * (y * (1 - y));
    case kSoftplus:
      return gradient * apply(kSigmoid, {x});
    case kErf:
      return gradient * (2 * std::numbers::inv_sqrtpi * apply(kExp, {-(x * x)}));
    case kSin:
      return gradient * apply(kCos, {x});
    case kCos:
      return gradient * -apply(kSin, {x});
    case kDetach:
      return std::nullopt;
    default:
      return gradient;
  }
}

std::optional<Value> through_binary(Value y, Value gradient, size_t side) {
  const Value own = y.operand(side);
  const Value other = y.operand(1 - side);
  switch (y.node().op) {
    case kAdd:
      return gradient;
    case kSubtract:
      return side == 0 ? gradient : -gradient;
    case kMultiply:
      return gradient * other;
    case kDivide:
      return side == 0 ? gradient / other : -(gradient * y / own);
    case kMaximum:
      return gradient * ((own > other) + 0.5 * apply(kEqual, {own, other}));
    default:
      return std::nullopt;
  }
}

// What the gradient of `y` gives the operand on `side`, before it is summed over any repeats.
std::optional<Value> through(Value y, Value gradient, size_t side) {
  const Node node = y.node();
  const Value x = y.operand(0);
  switch (node.op) {
    case kSelect:
      if (side == 0) {
        return std::nullopt;
      }
      return side == 1 ? apply(kSelect, {x, gradient, 0}) : apply(kSelect, {x, 0, gradient});
    case kDropout:
      return dropout(gradient, y.operand(1), node.start, node.number());
    case kSum:
      return expand(gradient, x.width());
    case kMax: {
      const Value is_largest = apply(kEqual, {x, y});
      return is_largest * (gradient / sum(is_largest));
    }
    case kExpand:
      return gradient;
    case kTake:
      return place(gradient, node.start, node.step, x.width());
    case kPlace:
      return take(gradient, node.start, node.step, x.width());
    default:
      return operand_count(node.op) == 1 ? through_unary(y, gradient)
                                         : through_binary(y, gradient, side);
  }
}

}  // namespace

std::optional<Value> derivative(Value result, Value gradient, Value input) {
  Builder& builder = *result.builder;
  const std::vector<int> order = builder.needed_for({&result, 1});
  std::set<int> dependent = {input.index};
  for (const int index : order) {
    const auto is_dependent = [&](int operand) { return dependent.contains(operand); };
    if (std::ranges::any_of(builder.node(index).used(), is_dependent)) {
      dependent.insert(index);
    }
  }

  std::map<int, Value> gradients = {{result.index, gradient}};
  for (const int index : std::vector(order.rbegin(), order.rend())) {
    const Value y = {&builder, index};
    for (size_t side = 0; side < y.node().used().size() && gradients.contains(y.index); ++side) {
      const Value x = y.operand(side);
      std::optional<Value> part =
          dependent.contains(x.index) ? through(y, gradients.at(y.index), side) : std::nullopt;
      if (!part) {
        continue;
      }
      part = x.width() == 1 ? sum(*part) : *part;
      const auto [earlier, is_first] = gradients.try_emplace(x.index, *part);
      earlier->second = is_first ? *part : earlier->second + *part;
    }
  }
  const auto found = gradients.find(input.index);
  return found == gradients.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace lockstep::rowwise

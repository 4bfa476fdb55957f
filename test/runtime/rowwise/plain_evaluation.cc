#include "test/runtime/rowwise/plain_evaluation.h"

#include <cmath>
#include <optional>

#include "runtime/rowwise/scalar_functions.h"

namespace lockstep::testing {
namespace {

using rowwise::Node;
using rowwise::Op;
using enum rowwise::Op;

// clang-format off
double primitive(Op op, double x, double y, double z) {
  switch (op) {
    case kNegate: return -x;
    case kAbs: return std::abs(x);
    case kSqrt: return std::sqrt(x);
    case kExp: return std::exp(x);
    case kExpm1: return std::expm1(x);
    case kLog: return std::log(x);
    case kLog1p: return std::log1p(x);
    case kTanh: return std::tanh(x);
    case kSigmoid: return 1 / (1 + std::exp(-x));
    case kSoftplus: return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
    case kErf: return std::erf(x);
    case kSin: return std::sin(x);
    case kCos: return std::cos(x);
    case kAdd: return x + y;
    case kSubtract: return x - y;
    case kMultiply: return x * y;
    case kDivide: return x / y;
    case kMaximum: return std::max(x, y);
    case kGreater: return x > y ? 1 : 0;
    case kEqual: return x == y ? 1 : 0;
    case kSelect: return x != 0 ? y : z;
    default: return x;
  }
}

float primitive(Op op, float x, float y, float z) {
  switch (op) {
#define LOCKSTEP_UNARY(op, name) case op: return rowwise::name##_of(x);
#define LOCKSTEP_BINARY(op, name) case op: return rowwise::name##_of(x, y);
    LOCKSTEP_UNARY_PRIMITIVES(LOCKSTEP_UNARY) LOCKSTEP_BINARY_PRIMITIVES(LOCKSTEP_BINARY)
    default: return rowwise::select_of(x, y, z);
  }
}
// clang-format on

template <typename Number>
Number reduce(Op join, const std::vector<Number>& values) {
  std::vector<std::optional<Number>> partials(rowwise::kPartials);
  const auto put = [&](size_t partial, Number value) {
    partials[partial] =
        partials[partial] ? primitive(join, *partials[partial], value, Number{}) : value;
  };
  for (size_t index = 0; index < values.size(); ++index) {
    put(index % partials.size(), values[index]);
  }
  for (size_t distance = partials.size() / 2; distance > 0; distance /= 2) {
    for (size_t index = 0; index < distance && partials[index + distance]; ++index) {
      put(index, *partials[index + distance]);
    }
  }
  return *partials.front();
}

template <typename Number>
Number element_of(const Node& node, const std::vector<std::vector<Number>>& values,
                  const Group<Number>& group, int64_t index) {
  const auto operand = [&](size_t side) {
    if (side >= node.used().size()) {
      return Number{};
    }
    const std::vector<Number>& own = values[node.operands[side]];
    return own[own.size() == 1 ? 0 : index];
  };
  switch (node.op) {
    case kNumber:
      return static_cast<Number>(node.number());
    case kDropout:
      return operand(0) * rowwise::dropout_factor(rowwise::dropout_seed(group.noise, node.start, 0),
                                                  group.index * node.width + index,
                                                  rowwise::dropout_threshold(node.number()),
                                                  rowwise::dropout_gain(node.number()));
    case kSum:
    case kMax:
      return reduce(node.op == kSum ? kAdd : kMaximum, values[node.operands[0]]);
    case kExpand:
      return operand(0);
    case kTake:
      return values[node.operands[0]][node.start + index * node.step];
    case kPlace: {
      const std::vector<Number>& placed = values[node.operands[0]];
      const int64_t past = index - node.start;
      const bool is_hit =
          past >= 0 && past % node.step == 0 && past / node.step < std::ssize(placed);
      return is_hit ? placed[past / node.step] : -Number{};
    }
    default:
      return primitive(node.op, operand(0), operand(1), operand(2));
  }
}

}  // namespace

template <typename Number>
std::vector<Number> evaluate(const rowwise::Expression& expression, const Group<Number>& group,
                             size_t result) {
  std::vector<std::vector<Number>> values = group.inputs;
  for (const Node& node : std::span(expression.nodes).subspan(values.size())) {
    std::vector<Number> own(node.width);
    for (int64_t index = 0; index < node.width; ++index) {
      own[index] = element_of(node, values, group, index);
    }
    values.push_back(std::move(own));
  }
  return values[expression.results[result]];
}

template std::vector<float> evaluate(const rowwise::Expression&, const Group<float>&, size_t);
template std::vector<double> evaluate(const rowwise::Expression&, const Group<double>&, size_t);

Group<float> group_of(const rowwise::Expression& expression, const Tensors& tensors, int64_t row,
                      int64_t token, int64_t group) {
  Group<float> own = {.index = group};
  for (size_t index = 0; index < tensors.size(); ++index) {
    const Node& input = expression.nodes[index];
    if (input.op == kNoise) {
      own.noise = tensors[index].at<uint32_t>(row, token);
      own.inputs.emplace_back();
      continue;
    }
    const float* first =
        rowwise::is_weight(input.op) ? tensors[index].all().data() : &tensors[index].at(row, token);
    first += rowwise::is_grouped(input.op) ? group * input.width : 0;
    own.inputs.emplace_back(first, first + input.width);
  }
  return own;
}

}  // namespace lockstep::testing

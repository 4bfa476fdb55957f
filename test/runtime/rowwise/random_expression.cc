#include "test/runtime/rowwise/random_expression.h"

#include "runtime/rowwise/derivative.h"
#include "runtime/rowwise/formulas.h"

namespace lockstep::testing {
namespace {

using rowwise::Op;
using rowwise::Value;
using enum rowwise::Op;

const std::vector<int32_t>& live_counts() {
  static const std::vector<int32_t> kCounts = {3, 2};
  return kCounts;
}

class Draw {
 public:
  Draw(int seed, bool has_roundings) : generator_(seed), has_roundings_(has_roundings) {}

  rowwise::Expression run() {
    const int64_t width = one_of<int64_t>({1, 1, 2, 7, 16, 24, 64, 100, 256, 300, 577});
    Value value = builder_.input(kToken, width);
    values_.push_back(value);
    for (int64_t steps = 2 + below(9); steps > 0; --steps) {
      value = next(value);
      values_.push_back(value);
    }
    return builder_.finish(value).expression;
  }

 private:
  int64_t below(int64_t bound) { return static_cast<int64_t>(generator_() % bound); }

  template <typename Choice>
  Choice one_of(std::initializer_list<Choice> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }

  // An earlier value or a new input, which can meet one of `width`.
  Value partner(int64_t width) {
    const Value earlier = values_[below(std::ssize(values_))];
    if (below(2) == 0 && (earlier.width() == width || earlier.width() == 1 || width == 1)) {
      return earlier;
    }
    if (below(5) == 0) {
      return builder_.number(static_cast<double>(below(17) - 8) / 7);
    }
    const Op kind = one_of({kToken, kToken, kSharedToken, kWeight, kSharedWeight});
    return builder_.input(kind, below(4) == 0 ? 1 : width);
  }

  Value unary(Value x) {
    switch (const Op op = one_of({kNegate, kAbs, kSqrt, kExp, kExpm1, kLog, kLog1p, kTanh, kSigmoid,
                                  kSoftplus, kErf, kSin, kCos})) {
      case kSqrt:
      case kLog:
      case kLog1p:
        return rowwise::apply(op, {x * x + 0.25});
      case kExp:
      case kExpm1:
        return rowwise::apply(op, {rowwise::apply(kSin, {x})});
      default:
        return rowwise::apply(op, {x});
    }
  }

  Value binary(Value x) {
    const Op op = one_of({kAdd, kSubtract, kMultiply, kMultiply, kDivide, kMaximum, kSelect});
    const Value y = partner(x.width());
    if (op == kSelect) {
      const Value condition = rowwise::apply(one_of({kGreater, kGreater, kEqual}), {x, y});
      return rowwise::apply(kSelect, {condition, y, x * 0.5});
    }
    if (op == kDivide) {
      return x / (y * y + 0.5);
    }
    return below(2) == 0 ? rowwise::apply(op, {x, y}) : rowwise::apply(op, {y, x});
  }

  Value moved(Value x) {
    const int64_t step = 1 + below(3);
    const int64_t start = below(x.width());
    if (below(2) == 0) {
      return take(x, start, step, 1 + below((x.width() - 1 - start) / step + 1));
    }
    const int64_t spare = below(5);
    return x.width() > 600 ? x : place(x, spare, step, spare + x.width() * step);
  }

  Value next(Value x) {
    switch (below(has_roundings_ ? 12 : 11)) {
      case 0:
      case 1:
      case 2:
        return unary(x);
      case 3:
        return below(2) == 0 ? rowwise::mean(x) : rowwise::apply(kMax, {x});
      case 4:
        return x - (below(2) == 0 ? rowwise::mean(x * x) : rowwise::apply(kMax, {x}));
      case 5:
        return x.width() == 1 ? expand(x, one_of<int64_t>({1, 5, 32})) : moved(x);
      case 6:
        return below(3) == 0 ? dropout(x, builder_.input(kNoise), 3, 0.25) : binary(x);
      case 11:
        return rowwise::apply(one_of({kToBfloat16, kToFloat16, kDetach}), {x});
      default:
        return binary(x);
    }
  }

  std::mt19937 generator_;
  const bool has_roundings_;
  rowwise::Builder builder_;
  std::vector<Value> values_;
};

}  // namespace

rowwise::Expression random_expression(int seed, bool has_roundings) {
  return Draw(seed, has_roundings).run();
}

std::optional<rowwise::Built> gradient_expression(const rowwise::Expression& expression,
                                                  size_t input) {
  rowwise::Builder builder;
  std::vector<Value> inputs;
  for (const rowwise::Node& node : expression.inputs()) {
    inputs.push_back(builder.input(node.op, node.width));
  }
  const Value result = builder.splice(expression, inputs).front();
  const std::optional<Value> gradient =
      derivative(result, builder.input(kToken, result.width()), inputs[input]);
  return gradient ? std::optional(builder.finish(*gradient)) : std::nullopt;
}

Tensors random_inputs(const rowwise::Expression& expression, int64_t groups, ElementType type) {
  Tensors tensors;
  for (const rowwise::Node& input : expression.inputs()) {
    const int64_t elements = input.width * (rowwise::is_grouped(input.op) ? groups : 1);
    if (input.op == kNoise) {
      tensors.push_back(indices({2, 3}, {11, 0, 12, 13, 14, 15}));
      tensors.back().live = live_counts();
    } else {
      tensors.push_back(converted(rowwise::is_weight(input.op)
                                      ? random_floats({elements})
                                      : random_floats({2, 3, elements}, live_counts()),
                                  type));
    }
  }
  return tensors;
}

Tensors blank_results(const rowwise::Expression& expression, int64_t groups, ElementType type) {
  Tensors tensors;
  for (size_t result = 0; result < expression.results.size(); ++result) {
    tensors.push_back(
        converted(blank({2, 3, groups * expression.result_width(result)}, live_counts()), type));
  }
  return tensors;
}

}  // namespace lockstep::testing

// The functions of functions.h, and those of tensor.h that are rowwise ops.
#include "frontend/functions.h"

#include <cmath>
#include <numbers>

#include "mlir/IR/TypeUtilities.h"

#include "common/check.h"
#include "frontend/rowwise_op.h"
#include "runtime/rowwise/formulas.h"

namespace lockstep {
namespace {

using rowwise::Op;
using rowwise::Value;
using enum rowwise::Op;

const RowwiseOptions kOfGroups = {.is_elementwise = false};

Value at_least(Value x, double least) { return rowwise::apply(kSelect, {least > x, least, x}); }

Value whole_power(Value x, int64_t exponent) {
  if (exponent <= 1) {
    return exponent == 1 ? x : x.builder->number(1);
  }
  const Value root = whole_power(x, exponent / 2);
  return exponent % 2 == 0 ? root * root : root * root * x;
}

// Less the largest, so that no exponential overflows. That shift has no slope.
Value shifted(Value x) { return x - rowwise::apply(kDetach, {rowwise::apply(kMax, {x})}); }

Tensor turn(const char* name, const Tensor& input, const Tensor& angles, int64_t head_size,
            bool is_interleaved) {
  const Grouping given = grouping_of(input);
  const Grouping of_angles = grouping_of(angles);
  if (dist::is_state(value_of(input))) {
    return misuse(name, {input, angles}, "turns activations, not parameters.");
  }
  if (given.groups > 1 && given.size != head_size) {
    return misuse(name, {input, angles},
                  absl::StrCat("has the head size ", head_size,
                               ", which is not the size of the groups.\n  Make the two agree."));
  }
  if (of_angles.groups != 1 || of_angles.size % 2 != 0 || of_angles.size > head_size ||
      given.groups * given.size % head_size != 0) {
    return misuse(name, {input, angles},
                  absl::StrCat("needs whole heads of ", head_size,
                               ", and at most as many angles.\n  Make the angles with "
                               "rotary_angles(), from a frequency for each pair of features."));
  }
  const Tensor turned = emit_rowwise(
      name, {input.with(input.value(), head_size), angles},
      [&](Values values) { return rowwise::rotary(values[0], values[1], is_interleaved); },
      {.is_elementwise = false, .shares_last = true});
  return turned.with(turned.value(), input.group_size());
}

}  // namespace

Tensor operator+(Tensor left, Tensor right) { return emit_primitive("+", kAdd, {left, right}); }

Tensor operator-(Tensor left, Tensor right) {
  return emit_primitive("-", kSubtract, {left, right});
}

Tensor operator*(Tensor left, Tensor right) {
  return emit_primitive("*", kMultiply, {left, right});
}

Tensor operator/(Tensor left, Tensor right) { return emit_primitive("/", kDivide, {left, right}); }
Tensor operator>(Tensor left, Tensor right) { return emit_primitive(">", kGreater, {left, right}); }
Tensor operator-(Tensor input) { return emit_primitive("-", kNegate, input); }

Tensor operator+(Tensor left, double right) {
  return emit_unary("+", left, [&](Value x) { return x + right; });
}

Tensor operator*(Tensor left, double right) {
  return emit_unary("*", left, [&](Value x) { return x * right; });
}

Tensor constant_like(double value, Tensor model) {
  return emit_unary("constant_like", model, [&](Value x) { return x.builder->number(value); });
}

Tensor broadcast_like(Tensor scalar, Tensor model) {
  return emit_rowwise("broadcast_like", {model, scalar}, [](Values values) { return values[1]; });
}

Tensor silu(Tensor input) { return emit_unary("silu", input, rowwise::silu); }
Tensor gelu(Tensor input) { return emit_unary("gelu", input, rowwise::gelu); }
Tensor log_sigmoid(Tensor input) { return emit_unary("log_sigmoid", input, rowwise::log_sigmoid); }
Tensor exp(Tensor input) { return emit_primitive("exp", kExp, input); }

Tensor log_complement(Tensor input) {
  return emit_unary("log_complement", input, rowwise::log_complement);
}

Tensor add_bias(Tensor input, Tensor bias) {
  return emit_primitive("add_bias", kAdd, {input, bias});
}

Tensor center(Tensor input) { return emit_unary("center", input, rowwise::center, kOfGroups); }

Tensor rms_norm(Tensor input, Tensor weight, double epsilon) {
  if (last_size(weight) != last_size(input)) {
    return misuse("rms_norm", {input, weight},
                  "needs a weight for each element of the last dimension.\n  For a norm of each "
                  "head, give it unflatten(x, head_size).");
  }
  const auto formula = [&](Values values) {
    return rowwise::rms_norm(values[0], values[1], epsilon);
  };
  return emit_rowwise("rms_norm", {input, weight}, formula, kOfGroups);
}

Tensor dropout(Tensor input, const Dropout& dropout) {
  if (!dropout.has_valid_probability()) {
    return misuse("dropout", input, "needs a probability from 0 and below 1.");
  }
  if (!dropout.noise || dropout.probability == 0) {
    return input;
  }
  if (dist::is_state(value_of(input))) {
    return misuse("dropout", input, "drops activations, not parameters.");
  }
  const int64_t site = input.graph().next_dropout_site();
  const auto formula = [&](Values values) {
    return rowwise::dropout(values[0], values[1], site, dropout.probability);
  };
  return emit_rowwise("dropout", {input, *dropout.noise}, formula, {.has_noise = true});
}

Tensor rotary(Tensor input, Tensor angles) {
  const int64_t head_size = input.group_size() > 0 ? input.group_size() : last_size(angles);
  return turn("rotary", input, angles, head_size, /*is_interleaved=*/false);
}

Tensor interleaved_rotary(Tensor input, Tensor angles, int64_t head_size) {
  return turn("interleaved_rotary", input, angles, head_size, /*is_interleaved=*/true);
}

inline namespace functions {

int64_t last_size(Tensor input) { return grouping_of(input).size; }

Tensor flatten(Tensor input) {
  if (dist::shape_of(value_of(input)).size() == 2 && dist::is_state(value_of(input))) {
    return misuse("flatten", input,
                  "cannot regroup a matrix.\n  Give the parameter one dimension, and use "
                  "unflatten() where it needs two.");
  }
  return input.with(input.value(), 0);
}

Tensor unflatten(Tensor input, int64_t size) {
  if (size < 1 || grouping_of(input).groups != 1 || last_size(input) % size != 0 ||
      dist::shape_of(value_of(input)).size() % 2 == 0) {
    return misuse("unflatten", input,
                  absl::StrCat("cannot make groups of ", size,
                               ".\n  It takes flat features that are a multiple of that size."));
  }
  return input.with(input.value(), size);
}

Tensor operator+(double left, Tensor right) { return right + left; }
Tensor operator-(Tensor left, double right) { return left + -right; }
Tensor operator*(double left, Tensor right) { return right * left; }
Tensor operator<(Tensor left, Tensor right) { return right > left; }
Tensor operator<(double left, Tensor right) { return right > left; }
Tensor operator>(double left, Tensor right) { return right < left; }

Tensor operator-(double left, Tensor right) {
  return emit_unary("-", right, [&](Value x) { return left - x; });
}

Tensor operator/(Tensor left, double right) {
  return emit_unary("/", left, [&](Value x) { return x / right; });
}

Tensor operator/(double left, Tensor right) {
  return emit_unary("/", right, [&](Value x) { return left / x; });
}

Tensor operator<(Tensor left, double right) {
  return emit_unary("<", left, [&](Value x) { return right > x; });
}

Tensor operator>(Tensor left, double right) {
  return emit_unary(">", left, [&](Value x) { return x > right; });
}

Tensor abs(Tensor input) { return emit_primitive("abs", kAbs, input); }
Tensor square(Tensor input) { return pow(input, 2); }
Tensor sqrt(Tensor input) { return emit_primitive("sqrt", kSqrt, input); }
Tensor rsqrt(Tensor input) { return pow(input, -0.5); }
Tensor expm1(Tensor input) { return emit_primitive("expm1", kExpm1, input); }
Tensor log(Tensor input) { return emit_primitive("log", kLog, input); }
Tensor log1p(Tensor input) { return emit_primitive("log1p", kLog1p, input); }
Tensor sin(Tensor input) { return emit_primitive("sin", kSin, input); }
Tensor cos(Tensor input) { return emit_primitive("cos", kCos, input); }
Tensor tanh(Tensor input) { return emit_primitive("tanh", kTanh, input); }
Tensor erf(Tensor input) { return emit_primitive("erf", kErf, input); }
Tensor sigmoid(Tensor input) { return emit_primitive("sigmoid", kSigmoid, input); }
Tensor softplus(Tensor input) { return emit_primitive("softplus", kSoftplus, input); }
Tensor detach(Tensor input) { return emit_primitive("detach", kDetach, input); }

Tensor pow(Tensor input, double exponent) {
  return emit_unary("pow", input, [&](Value x) {
    const double size = std::abs(exponent);
    if (size == 0.5 || (size == std::floor(size) && size < 0x1p31)) {
      const Value power =
          size == 0.5 ? rowwise::apply(kSqrt, {x}) : whole_power(x, static_cast<int64_t>(size));
      return exponent < 0 ? 1 / power : power;
    }
    // The logarithm is kept away from 0, where its slope would make the gradient 0 / 0.
    const Value is_zero = rowwise::apply(kEqual, {x, 0});
    const Value logarithm = rowwise::apply(kLog, {rowwise::apply(kSelect, {is_zero, 1, x})});
    return rowwise::apply(
        kSelect, {is_zero, std::pow(0.0, exponent), rowwise::apply(kExp, {exponent * logarithm})});
  });
}

// Its slope at 0 is 0, and it lets a NaN through.
Tensor relu(Tensor input) {
  return emit_unary("relu", input, [](Value x) {
    const Value otherwise = rowwise::apply(kDetach, {rowwise::apply(kMaximum, {x, 0})});
    return rowwise::apply(kSelect, {x > 0, x, otherwise});
  });
}

Tensor exact_gelu(Tensor input) {
  return emit_unary("exact_gelu", input, [](Value x) {
    return 0.5 * x * (1 + rowwise::apply(kErf, {x * (1 / std::numbers::sqrt2)}));
  });
}

Tensor maximum(Tensor left, Tensor right) {
  return emit_primitive("maximum", kMaximum, {left, right});
}

Tensor minimum(Tensor left, Tensor right) {
  return emit_rowwise("minimum", {left, right}, [](Values values) {
    return -rowwise::apply(kMaximum, {-values[0], -values[1]});
  });
}

Tensor clamp(Tensor input, double least, double most) {
  return emit_unary("clamp", input, [&](Value x) { return -at_least(-at_least(x, least), -most); });
}

Tensor where(Tensor condition, Tensor if_so, Tensor if_not) {
  return emit_primitive("where", kSelect, {condition, if_so, if_not});
}

Tensor to_float32(Tensor input) {
  return converted(input, input.graph().ir().micro_batch.getF32Type());
}

Tensor type_as(Tensor input, Tensor model) {
  const mlir::Type element = mlir::getElementTypeOrSelf(value_of(model));
  const bool is_activation = element.isFloat() && !dist::is_state(value_of(model));
  return converted(input, is_activation ? element : input.graph().ir().precision);
}

Tensor sum(Tensor input) { return emit_unary("sum", input, rowwise::sum, kOfGroups); }
Tensor mean(Tensor input) { return emit_unary("mean", input, rowwise::mean, kOfGroups); }

Tensor amax(Tensor input) {
  return emit_unary("amax", input, [](Value x) { return rowwise::apply(kMax, {x}); }, kOfGroups);
}

Tensor softmax(Tensor input) {
  const auto formula = [](Value x) {
    const Value exponentials = rowwise::apply(kExp, {shifted(x)});
    return exponentials / rowwise::sum(exponentials);
  };
  return emit_unary("softmax", input, formula, kOfGroups);
}

Tensor log_softmax(Tensor input) {
  const auto formula = [](Value x) {
    return shifted(x) - rowwise::apply(kLog, {rowwise::sum(rowwise::apply(kExp, {shifted(x)}))});
  };
  return emit_unary("log_softmax", input, formula, kOfGroups);
}

Tensor slice(Tensor input, int64_t start, int64_t stop, int64_t step) {
  const int64_t size = last_size(input);
  const int64_t first = start < 0 ? start + size : start;
  const int64_t end = stop < 0 ? stop + size : stop;
  if (first < 0 || end <= first || end > size || step < 1) {
    return misuse(
        "slice", input,
        absl::StrCat("cannot take ", start, ":", stop, ":", step, ".\n  Take at least one ",
                     "of the ", size, " elements, with a positive step."));
  }
  const auto formula = [&](Value x) { return take(x, first, step, (end - first - 1) / step + 1); };
  return emit_unary("slice", input, formula, kOfGroups);
}

Tensor cat(const std::vector<Tensor>& parts) {
  LOCKSTEP_CHECK(!parts.empty());
  const auto lacks_features = [](const Tensor& part) {
    return dist::shape_of(value_of(part)).size() == 2 && !dist::is_state(value_of(part));
  };
  if (llvm::any_of(parts, lacks_features)) {
    return misuse("cat", parts, "joins features.\n  Use unsqueeze() on a tensor that has none.");
  }
  return emit_rowwise("cat", parts, [](Values values) { return rowwise::join(values); }, kOfGroups);
}

Tensor squeeze(Tensor input) {
  const llvm::ArrayRef<int64_t> shape = dist::shape_of(value_of(input));
  if (shape.size() != 3 || shape.back() != 1) {
    return misuse("squeeze", input, "needs one feature.\n  Reduce the features first.");
  }
  return emit_unary("squeeze", flatten(input), [](Value x) { return x; }, {.rank = 2});
}

Tensor unsqueeze(Tensor input) {
  if (dist::shape_of(value_of(input)).size() != 2 || dist::is_state(value_of(input))) {
    return misuse("unsqueeze", input, "takes a tensor of rows and tokens alone.");
  }
  return emit_unary("unsqueeze", input, [](Value x) { return x; }, {.rank = 3});
}

}  // namespace functions
}  // namespace lockstep

#include "runtime/rowwise/formulas.h"

#include "common/numerics.h"

namespace lockstep::rowwise {

using enum Op;

Value silu(Value x) { return x * apply(kSigmoid, {x}); }

Value gelu(Value x) { return x * apply(kSigmoid, {kGeluScale * x * (1 + kGeluCubic * x * x)}); }

Value log_sigmoid(Value x) { return -apply(kSoftplus, {-x}); }

Value log_complement(Value x) { return apply(kLog, {-apply(kExpm1, {x})}); }

Value mean(Value x) { return sum(x) / static_cast<double>(x.width()); }

Value center(Value x) { return x - mean(x); }

Value rms_norm(Value x, Value weight, double epsilon) {
  return x * (1 / apply(kSqrt, {mean(x * x) + epsilon})) * weight;
}

Value join(std::span<const Value> parts) {
  int64_t width = 0;
  for (const Value part : parts) {
    width += part.width();
  }
  Value joined = place(parts.front(), 0, 1, width);
  int64_t start = parts.front().width();
  for (const Value part : parts.subspan(1)) {
    joined = joined + place(part, start, 1, width);
    start += part.width();
  }
  return joined;
}

Value rotary(Value head, Value angles, bool is_interleaved) {
  const int64_t pairs = angles.width() / 2;
  const int64_t step = is_interleaved ? 2 : 1;
  const int64_t distance = is_interleaved ? 1 : pairs;
  const Value cosines = take(angles, 0, 1, pairs);
  const Value sines = take(angles, pairs, 1, pairs);
  const Value low = take(head, 0, step, pairs);
  const Value high = take(head, distance, step, pairs);
  const Value turned = place(low * cosines - high * sines, 0, step, head.width()) +
                       place(high * cosines + low * sines, distance, step, head.width());
  const int64_t rest = head.width() - 2 * pairs;
  return rest == 0 ? turned
                   : turned + place(take(head, 2 * pairs, 1, rest), 2 * pairs, 1, head.width());
}

}  // namespace lockstep::rowwise

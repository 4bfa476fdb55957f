// Elementwise functions, written as scalar loops for the compiler to vectorize. A vector tail
// therefore runs the same operations as the loop's body.
#pragma once

#include "common/numerics.h"
#include "runtime/cpu/simd/primitives.h"

namespace lockstep::cpu::simd {

// Ours, because the C library's does not vectorize and differs between processors. Results that
// would be subnormal are zero, so a masked score of minus infinity weighs exactly nothing.
template <typename Target>
[[gnu::always_inline]] inline float exponential(float x) {
  constexpr float kRounder = 0x1.8p23F;
  constexpr float kLog2E = 0x1.715476p0F;
  constexpr float kLn2High = 0x1.62e43p-1F;
  constexpr float kLn2Low = -0x1.05c61p-29F;
  // x = n ln 2 + rest, with n in the low bits of `shifted`.
  const float shifted = __builtin_fmaf(x, kLog2E, kRounder);
  const float n = shifted - kRounder;
  const float rest = __builtin_fmaf(n, -kLn2Low, __builtin_fmaf(n, -kLn2High, x));
  // The Taylor series. For |rest| <= ln 2 / 2, the next term is below a tenth of an ulp.
  constexpr float kCoefficients[] = {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1, 1};
  float series = 1.F / 5040;
#pragma GCC unroll 8
  for (const float coefficient : kCoefficients) {
    series = __builtin_fmaf(series, rest, coefficient);
  }
  const auto power = __builtin_bit_cast(float, (__builtin_bit_cast(uint32_t, shifted) + 127) << 23);
  const float result = x > 88 ? __builtin_inff() : series * power;
  return x < -87 ? 0 : result;
}

template <typename Target>
[[gnu::always_inline]] inline float logistic(float x) {
  return 1 / (1 + exponential<Target>(-x));
}

template <typename Target>
void scaled_exponentials(float* values, int64_t count, float shift, float factor) {
  for (int64_t i = 0; i < count; ++i) {
    values[i] = factor * exponential<Target>(values[i] - shift);
  }
}

// Rounds where SiLU followed by a product rounds, so fusing the two changes no bit.
template <typename Target>
void swiglu(const float* gate, const float* up, int64_t count, float* result) {
  for (int64_t i = 0; i < count; ++i) {
    const float activated = gate[i] * logistic<Target>(gate[i]);
    result[i] = up != nullptr ? activated * up[i] : activated;
  }
}

template <typename Target>
void swiglu_gradients(const float* gate, const float* up, const float* gradient, int64_t count,
                      float* __restrict gate_gradient, float* __restrict up_gradient) {
  for (int64_t i = 0; i < count; ++i) {
    const float sigmoid = logistic<Target>(gate[i]);
    const float slope = sigmoid * (1 + gate[i] * (1 - sigmoid));
    if (up != nullptr) {
      gate_gradient[i] = gradient[i] * up[i] * slope;
      up_gradient[i] = gradient[i] * (gate[i] * sigmoid);
    } else {
      gate_gradient[i] = gradient[i] * slope;
    }
  }
}

template <typename Target>
void gelu(const float* input, const float* gradient, int64_t count, float* result) {
  for (int64_t i = 0; i < count; ++i) {
    const float x = input[i];
    const float sigmoid = logistic<Target>(kGeluScale * x * (1 + kGeluCubic * x * x));
    const float inner_slope = kGeluScale * (1 + 3 * kGeluCubic * x * x);
    result[i] = gradient == nullptr ? x * sigmoid
                                    : gradient[i] * sigmoid * (1 + x * (1 - sigmoid) * inner_slope);
  }
}

}  // namespace lockstep::cpu::simd

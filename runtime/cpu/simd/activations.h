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
[[gnu::always_inline]] inline float hyperbolic_tangent(float x) {
  // Near zero the closed form cancels. Up to 0.3, the Taylor series' next term is below an ulp.
  constexpr float kCoefficients[] = {62.F / 2835, -17.F / 315, 2.F / 15, -1.F / 3, 1};
  float series = -1382.F / 155925;
#pragma GCC unroll 8
  for (const float coefficient : kCoefficients) {
    series = __builtin_fmaf(series, x * x, coefficient);
  }
  const float closed = 1 - 2 / (1 + exponential<Target>(2 * __builtin_fabsf(x)));
  return __builtin_fabsf(x) < 0.3F ? x * series : __builtin_copysignf(closed, x);
}

template <typename Target>
void squash(float* values, int64_t count, float factor, float gain, float* __restrict slopes) {
  for (int64_t i = 0; i < count; ++i) {
    values[i] = hyperbolic_tangent<Target>(factor * values[i]);
  }
  for (int64_t i = 0; i < (slopes != nullptr ? count : 0); ++i) {
    slopes[i] = gain * __builtin_fmaf(-values[i], values[i], 1);
  }
}

template <typename Target>
void scaled_exponentials(float* values, int64_t count, float scale, float shift, float factor) {
  for (int64_t i = 0; i < count; ++i) {
    values[i] = factor * exponential<Target>(values[i] * scale - shift);
  }
}

inline constexpr int64_t kRoundedAtOnce = 256;

// For up to kRoundedAtOnce values.
template <typename Target>
void round_in_place(ElementType type, float* values, int64_t count) {
  if (type != ElementType::kFloat32) {
    uint16_t halves[kRoundedAtOnce];
    narrow<Target>(values, count, type, reinterpret_cast<std::byte*>(halves));
    widen<Target>(type, reinterpret_cast<std::byte*>(halves), count, values);
  }
}

template <typename Target>
void swiglu(ElementType type, const float* gate, const float* up, int64_t count, float* result) {
  for (int64_t first = 0; first < count; first += kRoundedAtOnce) {
    const int64_t length = count - first < kRoundedAtOnce ? count - first : kRoundedAtOnce;
    float activated[kRoundedAtOnce];
    for (int64_t i = 0; i < length; ++i) {
      activated[i] = gate[first + i] * logistic<Target>(gate[first + i]);
    }
    round_in_place<Target>(type, activated, length);
    for (int64_t i = 0; i < length; ++i) {
      result[first + i] = up != nullptr ? activated[i] * up[first + i] : activated[i];
    }
  }
}

template <typename Target>
void swiglu_gradients(ElementType type, const float* gate, const float* up, const float* gradient,
                      int64_t count, float* __restrict gate_gradient,
                      float* __restrict up_gradient) {
  for (int64_t first = 0; first < count; first += kRoundedAtOnce) {
    const int64_t length = count - first < kRoundedAtOnce ? count - first : kRoundedAtOnce;
    float activated[kRoundedAtOnce];
    float of_activated[kRoundedAtOnce];
    for (int64_t i = 0; i < length; ++i) {
      of_activated[i] = up != nullptr ? gradient[first + i] * up[first + i] : gradient[first + i];
    }
    round_in_place<Target>(type, of_activated, length);
    for (int64_t i = 0; i < length; ++i) {
      const float x = gate[first + i];
      const float sigmoid = logistic<Target>(x);
      activated[i] = x * sigmoid;
      gate_gradient[first + i] = of_activated[i] * (sigmoid * (1 + x * (1 - sigmoid)));
    }
    round_in_place<Target>(type, activated, length);
    for (int64_t i = 0; i < (up != nullptr ? length : 0); ++i) {
      up_gradient[first + i] = gradient[first + i] * activated[i];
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

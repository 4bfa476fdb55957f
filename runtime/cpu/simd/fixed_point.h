// Into and out of the fixed-point form of weight gradients.
#pragma once

#include "common/numerics.h"
#include "runtime/cpu/simd/primitives.h"

namespace lockstep::cpu::simd {

inline constexpr double kFixedPointScale = static_cast<double>(int64_t{1} << kFixedPointBits);

template <typename Target>
bool add_fixed_point(const float* values, int64_t count, float limit, int64_t* sums) {
  // As integers, the magnitudes keep their order and NaN is the largest.
  int32_t largest_bits = 0;
  for (int64_t i = 0; i < count; ++i) {
    const int32_t bits = __builtin_bit_cast(int32_t, values[i]) & INT32_MAX;
    largest_bits = bits > largest_bits ? bits : largest_bits;
  }
  const auto largest = __builtin_bit_cast(float, largest_bits);
  if (!(largest < limit)) {
    return false;
  }
  if (largest >= 0x1p51 / kFixedPointScale) {
    for (int64_t i = 0; i < count; ++i) {
      sums[i] += __builtin_llrint(values[i] * kFixedPointScale);
    }
    return true;
  }
  // AVX2 cannot convert to int64. Adding this constant rounds to the nearest integer, as llrint
  // does, and leaves that integer in the low bits of the double.
  constexpr double kRounder = 0x1.8p52;
  for (int64_t i = 0; i < count; ++i) {
    const double shifted = values[i] * kFixedPointScale + kRounder;
    sums[i] += __builtin_bit_cast(int64_t, shifted) - __builtin_bit_cast(int64_t, kRounder);
  }
  return true;
}

template <typename Target>
void adamw(const AdamStep& settings, const int64_t* __restrict gradients, int64_t count,
           float* __restrict weights, float* __restrict first_moments,
           float* __restrict second_moments) {
  constexpr auto kUnit = static_cast<float>(1 / kFixedPointScale);
  const AdamStep step = settings;
  for (int64_t i = 0; i < count; ++i) {
    const float gradient = static_cast<float>(gradients[i]) * kUnit * step.gradient_scale;
    const float first = first_moments[i] + (gradient - first_moments[i]) * step.one_minus_beta1;
    const float second =
        second_moments[i] * step.beta2 + gradient * gradient * step.one_minus_beta2;
    const float root = __builtin_sqrtf(second) * step.inverse_root_correction + step.epsilon;
    weights[i] = weights[i] * step.decay - step.step_size * first / root;
    first_moments[i] = first;
    second_moments[i] = second;
  }
}

}  // namespace lockstep::cpu::simd

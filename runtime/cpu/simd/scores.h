// What attention and the head do to each score or logit, as loops for the compiler to vectorize.
#pragma once

#include "runtime/cpu/simd/primitives.h"
#include "runtime/rowwise/scalar_functions.h"

namespace lockstep::cpu::simd {

template <typename Target>
void squash(float* values, int64_t count, float factor, float gain, float* __restrict slopes) {
  for (int64_t i = 0; i < count; ++i) {
    values[i] = rowwise::tanh_of(factor * values[i]);
  }
  for (int64_t i = 0; i < (slopes != nullptr ? count : 0); ++i) {
    slopes[i] = gain * __builtin_fmaf(-values[i], values[i], 1);
  }
}

template <typename Target>
void scaled_exponentials(float* values, int64_t count, float scale, float shift, float factor) {
  for (int64_t i = 0; i < count; ++i) {
    values[i] = factor * rowwise::exp_of(values[i] * scale - shift);
  }
}

template <typename Target>
void add(const float* left, const float* right, int64_t count, float* result) {
  for (int64_t i = 0; i < count; ++i) {
    result[i] = left[i] + right[i];
  }
}

template <typename Target>
void multiply_by(float* values, const float* __restrict factors, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    values[i] *= factors[i];
  }
}

}  // namespace lockstep::cpu::simd

// What the memory-bound kernels do to one token.
#pragma once

#include "runtime/cpu/simd/primitives.h"

namespace lockstep::cpu::simd {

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

// Adds term(i) into partial sum i mod 16, on every instruction set, and the 16 by the tree.
template <typename Target, typename Term>
[[gnu::always_inline]] inline float interleaved_sum(int64_t count, Term term) {
  constexpr int64_t kPartials = 16;
  float partials[kPartials] = {};
  int64_t first = 0;
  for (; first + kPartials <= count; first += kPartials) {
    for (int64_t lane = 0; lane < kPartials; ++lane) {
      partials[lane] += term(first + lane);
    }
  }
  for (int64_t i = first; i < count; ++i) {
    partials[i - first] += term(i);
  }
  for (int64_t distance = 1; distance < kPartials; distance *= 2) {
    for (int64_t left = 0; left < kPartials; left += 2 * distance) {
      partials[left] += partials[left + distance];
    }
  }
  return partials[0];
}

template <typename Target>
void center(const float* input, int64_t width, float* result) {
  const float mean = interleaved_sum<Target>(width, [&](int64_t i) { return input[i]; }) /
                     static_cast<float>(width);
  for (int64_t i = 0; i < width; ++i) {
    result[i] = input[i] - mean;
  }
}

template <typename Target>
float inverse_root_mean_square(const float* input, int64_t width, float epsilon) {
  const float squares =
      interleaved_sum<Target>(width, [&](int64_t i) { return input[i] * input[i]; });
  return 1 / __builtin_sqrtf(squares / static_cast<float>(width) + epsilon);
}

template <typename Target>
void rms_norm(const float* input, const float* weight, int64_t width, float epsilon,
              float* result) {
  const float scale = inverse_root_mean_square<Target>(input, width, epsilon);
  for (int64_t i = 0; i < width; ++i) {
    result[i] = input[i] * scale * weight[i];
  }
}

template <typename Target>
void rms_norm_gradient(const float* input, const float* weight, const float* gradient,
                       int64_t width, float epsilon, float* result) {
  const float scale = inverse_root_mean_square<Target>(input, width, epsilon);
  const float along_input =
      interleaved_sum<Target>(width, [&](int64_t i) { return gradient[i] * weight[i] * input[i]; });
  const float projection = along_input * scale * scale / static_cast<float>(width);
  for (int64_t i = 0; i < width; ++i) {
    result[i] = (gradient[i] * weight[i] - input[i] * projection) * scale;
  }
}

// Pair i is the element at kStep × i, and the one `distance` after it.
template <typename Target, int64_t kStep>
void turn_head(const Turn& turn, const float* __restrict input, int64_t distance,
               float* __restrict result) {
  const float* __restrict cosines = turn.cosines;
  for (int64_t i = 0; i < turn.pairs; ++i) {
    const float sine = turn.direction * cosines[turn.pairs + i];
    const float low = input[kStep * i];
    const float high = input[kStep * i + distance];
    result[kStep * i] = low * cosines[i] - high * sine;
    result[kStep * i + distance] = high * cosines[i] + low * sine;
  }
}

template <typename Target>
void turn_heads(const Turn& turn, const float* input, int64_t width, float* result) {
  if (turn.head_size > 2 * turn.pairs) {
    __builtin_memcpy(result, input, width * sizeof(float));
  }
  for (int64_t head = 0; head < width; head += turn.head_size) {
    turn.is_interleaved ? turn_head<Target, 2>(turn, input + head, 1, result + head)
                        : turn_head<Target, 1>(turn, input + head, turn.pairs, result + head);
  }
}

}  // namespace lockstep::cpu::simd

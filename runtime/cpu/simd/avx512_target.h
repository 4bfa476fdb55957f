#pragma once

#include <immintrin.h>

namespace lockstep::cpu::simd {

// Twenty-four of the 32 registers hold sums. `Tag` is from an unnamed namespace: see instantiate.h.
template <typename Tag>
struct Avx512Target {
  using Vector = __m512;
  static constexpr int kLanes = 16;
  static constexpr int kTileRows = 6;
  static constexpr int kTileVectors = 4;

  static void fma(float left, const Vector& right, Vector& sum) {
    sum = _mm512_fmadd_ps(_mm512_set1_ps(left), right, sum);
  }
};

}  // namespace lockstep::cpu::simd

// A target made of the compiler's generic vectors, which runs on any processor.
#pragma once

namespace lockstep::cpu::simd {

// `Tag` is a type from an unnamed namespace: see instantiate.h.
template <typename Tag, typename VectorType, int kRows, int kVectors>
struct GenericTarget {
  using Vector = VectorType;
  static constexpr int kLanes = sizeof(Vector) / sizeof(float);
  static constexpr int kTileRows = kRows;
  static constexpr int kTileVectors = kVectors;

  // Without FMA hardware this calls the C library, which is slow but rounds the same way.
  static void fma(float left, const Vector& right, Vector& sum) {
    for (int lane = 0; lane < kLanes; ++lane) {
      sum[lane] = __builtin_fmaf(left, right[lane], sum[lane]);
    }
  }
};

}  // namespace lockstep::cpu::simd

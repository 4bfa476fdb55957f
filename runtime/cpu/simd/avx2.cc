#include <immintrin.h>

#include "runtime/cpu/simd/instantiate.h"

namespace lockstep::cpu {
namespace {

// Twelve of the 16 registers hold sums.
struct Avx2 {
  using Vector = __m256;
  static constexpr int kLanes = 8;
  static constexpr int kTileRows = 6;
  static constexpr int kTileVectors = 2;

  static void fma(float left, const Vector& right, Vector& sum) {
    sum = _mm256_fmadd_ps(_mm256_set1_ps(left), right, sum);
  }
};

constexpr Primitives kPrimitives = simd::instantiate<Avx2>("avx2");

}  // namespace

const Primitives& avx2_primitives() { return kPrimitives; }

}  // namespace lockstep::cpu

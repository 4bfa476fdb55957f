#include <immintrin.h>

#include "runtime/cpu/simd/instantiate.h"

namespace lockstep::cpu {
namespace {

// Twenty-four of the 32 registers hold sums.
struct Avx512 {
  using Vector = __m512;
  static constexpr int kLanes = 16;
  static constexpr int kTileRows = 6;
  static constexpr int kTileVectors = 4;

  static void fma(float left, const Vector& right, Vector& sum) {
    sum = _mm512_fmadd_ps(_mm512_set1_ps(left), right, sum);
  }
};

constexpr Primitives kPrimitives = simd::instantiate<Avx512>("avx512");

}  // namespace

const Primitives& avx512_primitives() { return kPrimitives; }

}  // namespace lockstep::cpu

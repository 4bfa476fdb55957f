// The float32 tile, with an instruction that takes two steps of depth at once.
#include "runtime/cpu/simd/avx512_target.h"
#include "runtime/cpu/simd/block_product.h"

namespace lockstep::cpu {
namespace {

struct Pairs : simd::Avx512Target<Pairs> {
  static void fma(float left, const Vector& right, Vector& sum) {
    sum = _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, _mm512_set1_ps(left)),
                           __builtin_bit_cast(__m512bh, right));
  }
};

// It rounds to the nearest, and flushes what the product would take as zero anyway.
void round_and_pair_rows(Rows source, int64_t rows, int64_t columns, Rows pairs) {
  const __m512i alternate =
      _mm512_set_epi16(31, 15, 30, 14, 29, 13, 28, 12, 27, 11, 26, 10, 25, 9, 24, 8, 23, 7, 22, 6,
                       21, 5, 20, 4, 19, 3, 18, 2, 17, 1, 16, 0);
  for (int64_t row = 0; row < rows; row += 2) {
    const float* first = source.data + row * source.stride;
    for (int64_t column = 0; column < columns; column += Pairs::kLanes) {
      const __m512 second =
          row + 1 < rows ? _mm512_loadu_ps(first + source.stride + column) : __m512{};
      const __m512bh both = _mm512_cvtne2ps_pbh(second, _mm512_loadu_ps(first + column));
      _mm512_storeu_si512(pairs.data + row / 2 * pairs.stride + column,
                          _mm512_permutexvar_epi16(alternate, __builtin_bit_cast(__m512i, both)));
    }
  }
}

}  // namespace

const Primitives& avx512_bf16_primitives() {
  static const Primitives primitives = [] {
    Primitives own = avx512_primitives();
    own.name = "avx512_bf16";
    own.multiply_pairs = simd::multiply_block<Pairs>;
    own.round_and_pair_rows = round_and_pair_rows;
    return own;
  }();
  return primitives;
}

}  // namespace lockstep::cpu

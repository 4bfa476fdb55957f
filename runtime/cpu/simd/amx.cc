#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/cpu/simd/avx512_target.h"
#include "runtime/cpu/simd/tile_unit_product.h"

namespace lockstep::cpu {
namespace {

// In assembly, since GCC's intrinsics take no template argument as a register's number.
struct Amx {
  template <int kTile>
  static void load(const float* rows, int64_t stride) {
    asm volatile("tileloadd (%1,%2,1), %%tmm%c0"
                 :
                 : "i"(kTile), "r"(rows), "r"(4 * stride)
                 : "memory");
  }

  template <int kTile>
  static void store(float* rows, int64_t stride) {  // NOLINT(readability-non-const-parameter)
    asm volatile("tilestored %%tmm%c0, (%1,%2,1)"
                 :
                 : "i"(kTile), "r"(rows), "r"(4 * stride)
                 : "memory");
  }

  template <int kSums, int kLeft, int kRight>
  static void add_product() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kLeft), "i"(kRight));
  }

  static void prepare_this_thread() {
    struct alignas(64) Shapes {
      uint8_t palette = 1;
      uint8_t reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Shapes kShapes;
    thread_local bool is_prepared = false;
    if (!is_prepared) {
      asm volatile("ldtilecfg %0" : : "m"(kShapes));
      is_prepared = true;
    }
  }
};

bool may_use_tiles() {
  constexpr unsigned kTilesAndBfloat16 = 1U << 24 | 1U << 22;
  // Linux saves the tiles' state only for a process that has asked.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  unsigned words[4] = {};
  return __get_cpuid_count(7, 0, &words[0], &words[1], &words[2], &words[3]) != 0 &&
         (words[3] & kTilesAndBfloat16) == kTilesAndBfloat16 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

// On small whole numbers every order of sums is exact, so the two paths must agree.
bool agrees_with_vectors(const Primitives& tiles) {
  constexpr int64_t kSize = 64;
  float pairs[kSize * kSize];
  for (uint32_t index = 0; index < kSize * kSize; ++index) {
    const auto bits = [](uint32_t value) {
      return __builtin_bit_cast(uint32_t, static_cast<float>(value));
    };
    pairs[index] = __builtin_bit_cast(float, bits(index % 13) | bits(index % 7) >> 16);
  }
  float results[2][kSize * kSize] = {};
  for (const int path : {0, 1}) {
    (path == 0 ? tiles : avx512_bf16_primitives())
        .multiply_pairs({.rows = 45,
                         .columns = 55,
                         .depth = 37,
                         .left = {pairs, kSize},
                         .right = pairs,
                         .right_depth_stride = kSize,
                         .result = {results[path], kSize}});
  }
  bool agrees = true;
  for (int64_t index = 0; index < kSize * kSize; ++index) {
    agrees &= results[0][index] == results[1][index];
  }
  return agrees;
}

}  // namespace

const Primitives* amx_primitives() {
  static const Primitives primitives = [] {
    Primitives own = avx512_bf16_primitives();
    own.name = "amx";
    own.multiply_pairs = simd::multiply_on_tile_unit<simd::Avx512Target<Amx>, Amx>;
    return own;
  }();
  static const bool works = may_use_tiles() && agrees_with_vectors(primitives);
  return works ? &primitives : nullptr;
}

}  // namespace lockstep::cpu

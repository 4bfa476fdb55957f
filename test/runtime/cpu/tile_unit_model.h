// AMX's registers and instructions in plain C++, so that the code around them is tested anywhere.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace lockstep::testing {

class TileUnitModel {
 public:
  static void prepare_this_thread() {}

  template <int kTile>
  static void load(const float* rows, int64_t stride) {
    for (int row = 0; row < kSide; ++row) {
      std::copy_n(rows + row * stride, kSide, tiles[kTile][row]);
    }
  }

  template <int kTile>
  static void store(float* rows, int64_t stride) {
    for (int row = 0; row < kSide; ++row) {
      std::copy_n(tiles[kTile][row], kSide, rows + row * stride);
    }
  }

  template <int kSums, int kLeft, int kRight>
  static void add_product() {
    for (int row = 0; row < kSide; ++row) {
      for (int column = 0; column < kSide; ++column) {
        float even = 0;
        float odd = 0;
        for (int step = 0; step < kSide; ++step) {
          even += low(tiles[kLeft][row][step]) * low(tiles[kRight][step][column]);
          odd += high(tiles[kLeft][row][step]) * high(tiles[kRight][step][column]);
        }
        tiles[kSums][row][column] += even + odd;
      }
    }
  }

 private:
  static constexpr int kSide = 16;

  static float low(float pair) { return std::bit_cast<float>(std::bit_cast<uint32_t>(pair) << 16); }
  static float high(float pair) {
    return std::bit_cast<float>(std::bit_cast<uint32_t>(pair) & 0xffff0000);
  }

  static inline thread_local float tiles[8][kSide][kSide];
};

}  // namespace lockstep::testing

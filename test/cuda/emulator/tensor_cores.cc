#include "test/cuda/emulator/tensor_cores.h"

#include <algorithm>

#include "test/cuda/emulator/threads.h"

namespace lockstep::emulator {
namespace {

struct Load {
  uint32_t* pairs;
  const uint16_t* row;
};

template <bool kTransposes>
void load(const Lanes& lanes) {
  const auto element = [&](int matrix, int row, int column) -> uint32_t {
    return static_cast<Load*>(lanes[8 * matrix + (kTransposes ? column : row)])
        ->row[kTransposes ? row : column];
  };
  for (int lane = 0; lane < 32; ++lane) {
    for (int matrix = 0; matrix < 4; ++matrix) {
      static_cast<Load*>(lanes[lane])->pairs[matrix] =
          element(matrix, lane / 4, lane % 4 * 2) | element(matrix, lane / 4, lane % 4 * 2 + 1)
                                                        << 16;
    }
  }
}

struct Multiplication {
  float* sums;
  const uint32_t* left;
  uint32_t right[2];
};

// In the manual's terms, a lane has groupID = lane / 4 and threadID_in_group = lane % 4.
template <ElementType kType>
void multiply(const Lanes& lanes) {
  float left[16][16];
  float right[16][8];
  for (int lane = 0; lane < 32; ++lane) {
    const auto& own = *static_cast<Multiplication*>(lanes[lane]);
    read_left_fragment(kType, own.left, lane, left);
    float b[4];
    widen(kType, reinterpret_cast<const std::byte*>(own.right), 4, b);
    for (int i = 0; i < 4; ++i) {
      right[lane % 4 * 2 + (i & 1) + (i < 2 ? 0 : 8)][lane / 4] = b[i];
    }
  }
  double products[16][8];
  multiply_block(left, &right[0][0], 8, &products[0][0]);
  for (int lane = 0; lane < 32; ++lane) {
    float* sums = static_cast<Multiplication*>(lanes[lane])->sums;
    for (int i = 0; i < 4; ++i) {
      sums[i] = truncated(sums[i] + products[lane / 4 + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)]);
    }
  }
}

}  // namespace

void multiply_block(const float (&left)[16][16], const float* right, int columns,
                    double* products) {
  for (int first = 0; first < columns; first += 8) {
    double wide[16][8];
    for (int depth = 0; depth < 16; ++depth) {
      std::copy_n(right + depth * columns + first, 8, wide[depth]);
    }
    for (int row = 0; row < 16; ++row) {
      double sums[8] = {};
      for (int depth = 0; depth < 16; ++depth) {
        for (int column = 0; column < 8; ++column) {
          sums[column] += left[row][depth] * wide[depth][column];
        }
      }
      std::copy_n(sums, 8, products + row * columns + first);
    }
  }
}

void read_left_fragment(ElementType type, const uint32_t* pairs, int lane, float (&left)[16][16]) {
  float values[8];
  widen(type, reinterpret_cast<const std::byte*>(pairs), 8, values);
  for (int i = 0; i < 8; ++i) {
    const bool is_upper = i < 2 || (i >= 4 && i < 6);
    left[lane / 4 + (is_upper ? 0 : 8)][lane % 4 * 2 + (i & 1) + (i < 4 ? 0 : 8)] = values[i];
  }
}

void load_matrices(bool transposes, uint32_t* pairs, const void* row) {
  require_shared(row, 16);
  Load own = {pairs, static_cast<const uint16_t*>(row)};
  meet_warp(transposes ? load<true> : load<false>, &own);
}

void multiply_fragments(ElementType type, float* sums, const uint32_t* left, uint32_t right_low,
                        uint32_t right_high) {
  Multiplication own = {sums, left, {right_low, right_high}};
  meet_warp(type == ElementType::kFloat16 ? multiply<ElementType::kFloat16>
                                          : multiply<ElementType::kBfloat16>,
            &own);
}

}  // namespace lockstep::emulator

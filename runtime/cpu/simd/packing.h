// Copies that put an operand into the order in which a tile reads it.
#pragma once

#include "runtime/cpu/simd/primitives.h"

namespace lockstep::cpu::simd {

template <typename Target>
inline constexpr int kTileColumns = Target::kLanes * Target::kTileVectors;

template <typename Target>
[[gnu::always_inline]] inline void transpose_8x8(const float* source, int64_t source_stride,
                                                 float* destination, int64_t destination_stride) {
  using Eight = float __attribute__((vector_size(32)));
  Eight rows[8];
  Eight pairs[8];
  for (int i = 0; i < 8; ++i) {
    __builtin_memcpy(&rows[i], source + i * source_stride, sizeof(Eight));
  }
  for (int i = 0; i < 8; i += 2) {
    pairs[i] = __builtin_shufflevector(rows[i], rows[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = __builtin_shufflevector(rows[i], rows[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  for (int i = 0; i < 4; ++i) {
    const int first = i / 2 * 4 + i % 2;
    rows[2 * i] = __builtin_shufflevector(pairs[first], pairs[first + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    rows[2 * i + 1] =
        __builtin_shufflevector(pairs[first], pairs[first + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  for (int i = 0; i < 4; ++i) {
    const Eight low = __builtin_shufflevector(rows[i], rows[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    const Eight high = __builtin_shufflevector(rows[i], rows[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
    __builtin_memcpy(destination + i * destination_stride, &low, sizeof(Eight));
    __builtin_memcpy(destination + (i + 4) * destination_stride, &high, sizeof(Eight));
  }
}

// Four perfect shuffles. Each is one instruction only where a register has 16 lanes.
template <typename Target>
[[gnu::always_inline]] inline void transpose_16x16(const float* source, int64_t source_stride,
                                                   float* destination, int64_t destination_stride) {
  using Vector = typename Target::Vector;
  Vector rows[5][16];
#pragma GCC unroll 16
  for (int i = 0; i < 16; ++i) {
    __builtin_memcpy(&rows[0][i], source + i * source_stride, sizeof(Vector));
  }
#pragma GCC unroll 32
  for (int shuffle = 0; shuffle < 4 * 8; ++shuffle) {
    const Vector* from = &rows[shuffle / 8][shuffle % 8];
    Vector* to = &rows[shuffle / 8 + 1][shuffle % 8 * 2];
    to[0] = __builtin_shufflevector(from[0], from[8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6,
                                    22, 7, 23);
    to[1] = __builtin_shufflevector(from[0], from[8], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29,
                                    14, 30, 15, 31);
  }
#pragma GCC unroll 16
  for (int i = 0; i < 16; ++i) {
    __builtin_memcpy(destination + i * destination_stride, &rows[4][i], sizeof(Vector));
  }
}

template <typename Target>
void transpose(Matrix source, int64_t rows, int64_t columns, Rows destination) {
  constexpr int64_t kSide = Target::kLanes == 16 ? 16 : 8;
  const int64_t whole_rows = rows / kSide * kSide;
  const int64_t whole_columns = columns / kSide * kSide;
  for (int64_t row = 0; row < whole_rows; row += kSide) {
    // The next rows, in the order in which they lie.
    const float* ahead = source.data + (row + kSide < rows ? row + kSide : row) * source.row_stride;
    for (int64_t column = 0; column < whole_columns; column += kSide) {
      const float* from = source.data + row * source.row_stride + column;
      float* to = destination.data + column * destination.stride + row;
      for (int64_t line = 0; line < kSide; ++line) {
        __builtin_prefetch(ahead + line * source.row_stride + column, 0, 2);
      }
      if constexpr (kSide == 16) {
        transpose_16x16<Target>(from, source.row_stride, to, destination.stride);
      } else {
        transpose_8x8<Target>(from, source.row_stride, to, destination.stride);
      }
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      destination.data[column * destination.stride + row] =
          source.data[row * source.row_stride + column];
    }
  }
}

template <typename Target>
void pack_panels(Matrix source, int64_t depth, int64_t columns, float* panels) {
  constexpr int64_t kColumns = kTileColumns<Target>;
  // The rows are short and far apart, which the hardware prefetcher does not follow.
  constexpr int64_t kRowsAhead = 8;
  const int64_t whole = columns / kColumns * kColumns;
  for (int64_t step = 0; step < depth; ++step) {
    const float* row = source.data + step * source.row_stride;
    const float* ahead = step + kRowsAhead < depth ? row + kRowsAhead * source.row_stride : row;
    float* packed = panels + step * kColumns;
    for (int64_t column = 0; column < whole; column += kColumns) {
      for (int64_t line = 0; line < kColumns; line += 16) {
        __builtin_prefetch(ahead + column + line);
      }
      __builtin_memcpy(packed + column * depth, row + column, kColumns * sizeof(float));
    }
    if (whole < columns) {
      __builtin_memset(packed + whole * depth, 0, kColumns * sizeof(float));
      __builtin_memcpy(packed + whole * depth, row + whole, (columns - whole) * sizeof(float));
    }
  }
}

template <typename Target>
void pair_rows(const TypedRows& source, int64_t rows, int64_t columns, Rows pairs) {
  constexpr int64_t kRowsAhead = 16;
  for (int64_t row = 0; row < rows; row += 2) {
    const std::byte* start = source.data + row * source.stride_bytes;
    for (int64_t line = 0; line < 2 * columns && row + kRowsAhead + 1 < rows; line += 64) {
      __builtin_prefetch(start + kRowsAhead * source.stride_bytes + line);
      __builtin_prefetch(start + (kRowsAhead + 1) * source.stride_bytes + line);
    }
    const auto* __restrict first = reinterpret_cast<const uint16_t*>(start);
    const auto* __restrict second = row + 1 < rows ? first + source.stride_bytes / 2 : first;
    const uint32_t kept = row + 1 < rows ? UINT32_MAX : UINT16_MAX;
    float* __restrict words = pairs.data + row / 2 * pairs.stride;

    for (int64_t column = 0; column < columns; ++column) {
      words[column] =
          __builtin_bit_cast(float, (first[column] | uint32_t{second[column]} << 16) & kept);
    }
  }
}

template <typename Target>
void round_and_pair_rows(Rows source, int64_t rows, int64_t columns, Rows pairs) {
  uint16_t halves[2][kMaxBlockColumns];
  for (int64_t row = 0; row < rows; ++row) {
    narrow<Target>(source.data + row * source.stride, columns, ElementType::kBfloat16,
                   reinterpret_cast<std::byte*>(halves[row % 2]));
    pair_rows<Target>(
        {reinterpret_cast<std::byte*>(halves), ElementType::kBfloat16, sizeof(halves[0])},
        row % 2 + 1, columns, {pairs.data + row / 2 * pairs.stride});
  }
}

}  // namespace lockstep::cpu::simd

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

template <typename Target>
void transpose(Matrix source, int64_t rows, int64_t columns, Rows destination) {
  const int64_t whole_rows = rows / 8 * 8;
  const int64_t whole_columns = columns / 8 * 8;
  for (int64_t row = 0; row < whole_rows; row += 8) {
    for (int64_t column = 0; column < whole_columns; column += 8) {
      transpose_8x8<Target>(source.data + row * source.row_stride + column, source.row_stride,
                            destination.data + column * destination.stride + row,
                            destination.stride);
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
  constexpr int64_t kRowsAhead = 4;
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

}  // namespace lockstep::cpu::simd

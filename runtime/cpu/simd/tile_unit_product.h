// The product of bfloat16 pairs on AMX's eight registers of 16 × 16 words: four hold sums, and two
// each side's operands. `Unit` has the instructions, so that tests can put a model in their place.
//
// The unit adds 16 pairs at a time. These steps are anchored at the start of the block's depth and
// filled up with zeros, so an element does not depend on its place in a tile.
#pragma once

#include "runtime/cpu/simd/block_product.h"

namespace lockstep::cpu::simd {

template <typename Target, typename Unit>
class TileUnitStrip {
 public:
  static constexpr int64_t kSide = 16;
  static constexpr int64_t kRows = 2 * kSide;

  explicit TileUnitStrip(const BlockProduct& product)
      : product_(product), whole_depth_(product.depth / kSide * kSide) {
    // The unit reads whole tiles, and the panels may end before one does.
    for (int64_t step = 0; step < kSide && whole_depth_ < product.depth; ++step) {
      for (int64_t column = 0; column < product.columns; column += kRows) {
        copy_or_clear(right_at(whole_depth_ + step, column),
                      whole_depth_ + step < product.depth ? kRows : 0, kRows,
                      &last_steps_[step][column]);
      }
    }
  }

  void multiply(int64_t first_row) {
    const int64_t rows = product_.rows - first_row < kRows ? product_.rows - first_row : kRows;
    stage_left(first_row, rows);
    for (int64_t row = 0; row < kRows; ++row) {
      const Rows initial = product_.initial;
      const bool has_initial = initial.data != nullptr && row < rows;
      copy_or_clear(has_initial ? initial.data + (first_row + row) * initial.stride : sums_[row],
                    has_initial ? product_.columns : 0,
                    (product_.columns + kRows - 1) / kRows * kRows, sums_[row]);
    }
    for (int64_t column = 0; column < product_.columns; column += kRows) {
      multiply_tiles(column);
    }
    for (int64_t row = 0; row < rows; ++row) {
      add_addends(first_row + row, sums_[row]);
    }
    deliver<Target>(product_, sums_[0], first_row, rows);
  }

 private:
  static void copy_or_clear(const float* source, int64_t count, int64_t size, float* destination) {
    __builtin_memmove(destination, source, count * sizeof(float));
    __builtin_memset(destination + count, 0, (size - count) * sizeof(float));
  }

  const float* right_at(int64_t step, int64_t column) const {
    return product_.right + column / kTileColumns<Target> * product_.right_panel_stride +
           column % kTileColumns<Target> +
           (step < product_.depth ? step : 0) * product_.right_depth_stride;
  }

  // Rows past the last keep what they hold, as their sums are never read.
  void stage_left(int64_t first_row, int64_t rows) {
    const Matrix left = product_.left;
    const float* first = left.data + first_row * left.row_stride;
    if (left.column_stride != 1) {
      transpose<Target>({first, left.column_stride}, product_.depth, rows, {left_[0], kLeftStride});
    }
    for (int64_t row = 0; row < rows; ++row) {
      if (left.column_stride == 1) {
        __builtin_memcpy(left_[row], first + row * left.row_stride, product_.depth * sizeof(float));
      }
      __builtin_memset(&left_[row][product_.depth], 0, kSide * sizeof(float));
    }
  }

  void multiply_tiles(int64_t column) {
    Unit::template load<0>(&sums_[0][column], kMaxBlockColumns);
    Unit::template load<1>(&sums_[0][column + kSide], kMaxBlockColumns);
    Unit::template load<2>(&sums_[kSide][column], kMaxBlockColumns);
    Unit::template load<3>(&sums_[kSide][column + kSide], kMaxBlockColumns);
    for (int64_t step = 0; step < product_.depth; step += kSide) {
      const float* right = step < whole_depth_ ? right_at(step, column) : &last_steps_[0][column];
      const int64_t stride = step < whole_depth_ ? product_.right_depth_stride : kMaxBlockColumns;
      Unit::template load<4>(&left_[0][step], kLeftStride);
      Unit::template load<6>(right, stride);
      Unit::template add_product<0, 4, 6>();
      Unit::template load<7>(right + kSide, stride);
      Unit::template add_product<1, 4, 7>();
      Unit::template load<5>(&left_[kSide][step], kLeftStride);
      Unit::template add_product<2, 5, 6>();
      Unit::template add_product<3, 5, 7>();
    }
    Unit::template store<0>(&sums_[0][column], kMaxBlockColumns);
    Unit::template store<1>(&sums_[0][column + kSide], kMaxBlockColumns);
    Unit::template store<2>(&sums_[kSide][column], kMaxBlockColumns);
    Unit::template store<3>(&sums_[kSide][column + kSide], kMaxBlockColumns);
  }

  void add_addends(int64_t row, float* sums) const {
    for (int addend = 0; addend < product_.addend_count; ++addend) {
      const float* terms = product_.addends[addend].data + row * product_.addends[addend].stride;
      for (int64_t column = 0; column < product_.columns; ++column) {
        sums[column] += terms[column];
      }
    }
  }

  static constexpr int64_t kLeftStride = kMaxBlockDepth + kSide;

  alignas(64) float left_[kRows][kLeftStride];
  alignas(64) float sums_[kRows][kMaxBlockColumns];
  alignas(64) float last_steps_[kSide][kMaxBlockColumns];
  const BlockProduct& product_;
  const int64_t whole_depth_;
};

template <typename Target, typename Unit>
void multiply_on_tile_unit(const BlockProduct& product) {
  Unit::prepare_this_thread();
  TileUnitStrip<Target, Unit> strip(product);
  for (int64_t row = 0; row < product.rows; row += TileUnitStrip<Target, Unit>::kRows) {
    strip.multiply(row);
  }
}

}  // namespace lockstep::cpu::simd

// The register-tiled matrix product.
//
// A strip of kTileRows rows of the left operand stays in the first-level cache while the panels of
// the right operand stream past it. Each sum lives in one lane of one register, so neither the
// tile's shape nor an element's place in it can change a bit.
#pragma once

#include "runtime/cpu/simd/gradients.h"
#include "runtime/cpu/simd/packing.h"
#include "runtime/cpu/simd/primitives.h"

namespace lockstep::cpu::simd {

inline constexpr int64_t kFloatsPerLine = 16;

// `kWhole` is false for the tile at the right edge, which must not touch memory past `columns`.
template <typename Target, int kRows, bool kWhole>
struct Tile {
  using Vector = typename Target::Vector;
  static constexpr int kVectors = Target::kTileVectors;

  Vector sums[kRows][kVectors] = {};

  // Calls visit(sum, address, bytes) for each register that has elements in `place`.
  template <typename Visit>
  [[gnu::always_inline]] void for_each_register(Rows place, int64_t columns, Visit visit) {
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 8
      for (int vector = 0; vector < kVectors; ++vector) {
        const int64_t remaining = kWhole ? Target::kLanes : columns - vector * Target::kLanes;
        const int64_t lanes = remaining < Target::kLanes ? remaining : Target::kLanes;
        if (lanes > 0) {
          visit(sums[row][vector], place.data + row * place.stride + vector * Target::kLanes,
                lanes * sizeof(float));
        }
      }
    }
  }

  template <bool kAdd>
  [[gnu::always_inline]] void load(Rows place, int64_t columns) {
    for_each_register(place, columns, [](Vector& sum, const float* address, size_t bytes) {
      Vector loaded = {};
      __builtin_memcpy(&loaded, address, bytes);
      sum = kAdd ? sum + loaded : loaded;
    });
  }

  [[gnu::always_inline]] void store(Rows place, int64_t columns) {
    for_each_register(place, columns, [](const Vector& sum, float* address, size_t bytes) {
      const Vector copy = sum;
      __builtin_memcpy(address, &copy, bytes);
    });
  }

  [[gnu::always_inline]] void multiply(Matrix left, const float* right, int64_t right_stride,
                                       int64_t depth) {
#pragma GCC unroll 4
    for (int64_t step = 0; step < depth; ++step) {
      Vector loaded[kVectors];
#pragma GCC unroll 8
      for (int vector = 0; vector < kVectors; ++vector) {
        __builtin_memcpy(&loaded[vector], right + step * right_stride + vector * Target::kLanes,
                         sizeof(Vector));
      }
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const float scalar = left.data[row * left.row_stride + step * left.column_stride];
#pragma GCC unroll 8
        for (int vector = 0; vector < kVectors; ++vector) {
          Target::fma(scalar, loaded[vector], sums[row][vector]);
        }
      }
    }
  }
};

// The rows of a block that one row of tiles covers.
struct Strip {
  int64_t first_row;
  Matrix left;
  Rows result;
};

template <typename Target, int kRows, bool kWhole>
[[gnu::noinline]] void multiply_tile(const BlockProduct& product, const Strip& strip,
                                     int64_t column) {
  const int64_t columns = product.columns - column;
  const auto tile_of = [&](Rows block) {
    return Rows{block.data + strip.first_row * block.stride + column, block.stride};
  };
  Tile<Target, kRows, kWhole> tile;
  if (product.initial.data != nullptr) {
    tile.template load<false>(tile_of(product.initial), columns);
  }
  const float* panel = product.right + column / kTileColumns<Target> * product.right_panel_stride;
  // Strides that are known here free the registers that would hold them.
  if (strip.left.column_stride == 1 && product.right_depth_stride == kTileColumns<Target>) {
    tile.multiply({strip.left.data, strip.left.row_stride, 1}, panel, kTileColumns<Target>,
                  product.depth);
  } else if (strip.left.row_stride == 1) {
    tile.multiply({strip.left.data, 1, strip.left.column_stride}, panel, product.right_depth_stride,
                  product.depth);
  } else {
    tile.multiply(strip.left, panel, product.right_depth_stride, product.depth);
  }
  for (int addend = 0; addend < product.addend_count; ++addend) {
    tile.template load<true>(tile_of(product.addends[addend]), columns);
  }
  tile.store({strip.result.data + column, strip.result.stride}, columns);
}

template <typename Target, int kRows, typename Element>
[[gnu::always_inline]] inline void prefetch_tile(const Element* first, int64_t stride) {
  for (int row = 0; row < kRows; ++row) {
    for (int column = 0; column < kTileColumns<Target>; column += 64 / sizeof(Element)) {
      __builtin_prefetch(first + row * stride + column);
    }
  }
}

// Asks for what this tile will write, and for its share of the left rows of the next strip.
template <typename Target, int kRows>
[[gnu::always_inline]] inline void prefetch_ahead(const BlockProduct& product, const Strip& strip,
                                                  int64_t column, int64_t share) {
  const GradientRows& sum = product.sum;
  if (sum.data != nullptr && sum.type == ElementType::kInt64) {
    const auto* words = reinterpret_cast<int64_t*>(sum.data + strip.first_row * sum.stride_bytes);
    prefetch_tile<Target, kRows>(words + column, sum.stride_bytes / sizeof(int64_t));
  } else if (sum.data != nullptr && sum.type == ElementType::kFloat32) {
    const auto* floats = reinterpret_cast<float*>(sum.data + strip.first_row * sum.stride_bytes);
    prefetch_tile<Target, kRows>(floats + column, sum.stride_bytes / sizeof(float));
  } else {
    prefetch_tile<Target, kRows>(strip.result.data + column, strip.result.stride);
  }
  if (strip.left.column_stride != 1 || strip.first_row + 2 * kRows > product.rows) {
    return;
  }
  const int64_t first = column / kTileColumns<Target> * share;
  for (int64_t step = first; step < first + share && step < product.depth; step += kFloatsPerLine) {
    for (int row = kRows; row < 2 * kRows; ++row) {
      __builtin_prefetch(strip.left.data + row * strip.left.row_stride + step, 0, 2);
    }
  }
}

template <typename Target, int kRows = Target::kTileRows>
bool multiply_strip(const BlockProduct& product, int64_t first_row, Matrix left) {
  if constexpr (kRows > 1) {
    if (product.rows - first_row < kRows) {
      return multiply_strip<Target, kRows - 1>(product, first_row, left);
    }
  }
  constexpr int64_t kColumns = kTileColumns<Target>;
  alignas(64) float staged[kRows * kMaxBlockColumns];
  Strip strip = {first_row, left, {staged, kMaxBlockColumns}};
  if (product.sum.data == nullptr) {
    strip.result = {product.result.data + first_row * product.result.stride, product.result.stride};
  }
  const int64_t lines_per_tile = product.depth * kColumns / product.columns / kFloatsPerLine + 1;
  int64_t column = 0;
  for (; column + kColumns <= product.columns; column += kColumns) {
    prefetch_ahead<Target, kRows>(product, strip, column, lines_per_tile * kFloatsPerLine);
    multiply_tile<Target, kRows, true>(product, strip, column);
  }
  if (column < product.columns) {
    multiply_tile<Target, kRows, false>(product, strip, column);
  }
  bool in_range = true;
  for (int row = 0; row < kRows && product.sum.data != nullptr; ++row) {
    in_range &= add_contribution<Target>(staged + row * kMaxBlockColumns, product.columns,
                                         product.sum, first_row + row);
  }
  return in_range;
}

// A transposed left operand has a cache line for each step of depth, and often all of them in a
// few cache sets. Several strips are copied together, to use the whole of each line.
inline constexpr int kGatheredStrips = 4;

template <typename Target>
bool multiply_gathered_strips(const BlockProduct& product, int64_t first_row) {
  constexpr int kRows = Target::kTileRows;
  alignas(64) float gathered[kGatheredStrips][kMaxBlockDepth * kRows];
  for (int64_t step = 0; step < product.depth; ++step) {
    const float* source = product.left.data + step * product.left.column_stride + first_row;
    for (int strip = 0; strip < kGatheredStrips; ++strip) {
      __builtin_memcpy(&gathered[strip][step * kRows], source + strip * kRows,
                       kRows * sizeof(float));
    }
  }
  bool in_range = true;
  for (int strip = 0; strip < kGatheredStrips; ++strip) {
    in_range &=
        multiply_strip<Target>(product, first_row + strip * kRows, {gathered[strip], 1, kRows});
  }
  return in_range;
}

template <typename Target>
bool multiply_block(const BlockProduct& product) {
  constexpr int64_t kGatheredRows = kGatheredStrips * Target::kTileRows;
  bool in_range = true;
  int64_t row = 0;
  if (product.left.row_stride == 1 && product.columns > kMaxTileColumns) {
    for (; row + kGatheredRows <= product.rows; row += kGatheredRows) {
      in_range &= multiply_gathered_strips<Target>(product, row);
    }
  }
  for (; row < product.rows; row += Target::kTileRows) {
    Matrix left = product.left;
    left.data += row * left.row_stride;
    in_range &= multiply_strip<Target>(product, row, left);
  }
  return in_range;
}

}  // namespace lockstep::cpu::simd

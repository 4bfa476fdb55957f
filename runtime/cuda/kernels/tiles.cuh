// How matrices pass through shared memory, for products and attention.
#pragma once

#include "runtime/cuda/kernels/packs.cuh"

namespace lockstep::cuda {

// Each row ends in 16 unused bytes, which spreads a column over the banks.
template <typename Element, int kRows, int kColumns>
struct SharedTile {
  static constexpr int kVector = sizeof(uint4) / sizeof(Element);
  static constexpr int kStride = kColumns + kVector;
  static constexpr int kBytes = kRows * kStride * sizeof(Element);

  __device__ __forceinline__ explicit SharedTile(int offset)
      : data(reinterpret_cast<Element*>(shared_memory() + offset)) {}

  // All threads of the block start to fill it. Past `rows` and `columns` it gets zeros, and the
  // source is not read.
  template <int kThreads>
  __device__ __forceinline__ void fill(const Element* source, int64_t stride, int rows,
                                       int columns) const {
    constexpr int kVectorsInRow = kColumns / kVector;
    constexpr int kRowsAtOnce = kThreads / kVectorsInRow;
    static_assert(kThreads % kVectorsInRow == 0 && kRows % kRowsAtOnce == 0);
    if (!is_aligned(source) || stride % kVector != 0) {
      fill_by_element<kThreads>(source, stride, rows, columns);
      return;
    }
    const int column = thread_index() % kVectorsInRow * kVector;
    const int count = column < columns ? smaller(columns - column, kVector) : 0;
#pragma unroll
    for (int first = 0; first < kRows; first += kRowsAtOnce) {
      const int row = first + thread_index() / kVectorsInRow;
      const int bytes = row < rows ? count * static_cast<int>(sizeof(Element)) : 0;
      start_copy<sizeof(uint4)>(data + row * kStride + column,
                                bytes > 0 ? source + row * stride + column : source, bytes);
    }
  }

  template <int kThreads>
  __device__ __forceinline__ void fill_by_element(const Element* source, int64_t stride, int rows,
                                                  int columns) const {
#pragma unroll 1
    for (int index = thread_index(); index < kRows * kColumns; index += kThreads) {
      const int row = index / kColumns;
      const int column = index % kColumns;
      data[row * kStride + column] =
          row < rows && column < columns ? source[row * stride + column] : Element(0.0F);
    }
  }

  Element* data;
};

// Calls load(cursor, stage) kStages - 1 positions ahead of use(cursor, stage). Copies that were
// started before count as part of the first load. Afterwards all shared memory is free.
template <int kStages, typename Cursor, typename Load, typename Use>
__device__ __forceinline__ void run_pipeline(Cursor cursor, Load load, Use use) {
  Cursor ahead = cursor;
  const auto fetch = [&](int stage) {
    if (!ahead.is_done()) {
      load(ahead, stage);
      ahead.advance();
    }
    commit_copies();
  };
#pragma unroll 1
  for (int stage = 0; stage < kStages - 1; ++stage) {
    fetch(stage);
  }
  for (int stage = 0; !cursor.is_done(); stage = (stage + 1) % kStages, cursor.advance()) {
    wait_for_copies<kStages - 2>();
    // Everyone's part of this stage has arrived, and nobody still reads the one before.
    __syncthreads();
    fetch((stage + kStages - 1) % kStages);
    use(cursor, stage);
  }
  wait_for_copies<0>();
  __syncthreads();
}

// Passes the warps' sums through shared memory, so that they leave as whole packs. Calls
// visit(row, column, count, pack) for those within `rows` × `columns`.
template <int kRows, int kColumns, int kThreads>
struct ResultTile {
  static constexpr int kStride = kColumns + kPackSize;
  static constexpr int kBytes = kRows * kStride * sizeof(float);

  template <typename Sums, typename Visit>
  __device__ __forceinline__ static void drain(Sums& sums, int warp_row, int warp_column, int rows,
                                               int columns, Visit visit) {
    auto* tile = reinterpret_cast<float*>(shared_memory());
    sums.for_each([&](auto place, const float& value) {
      tile[(warp_row + place.row()) * kStride + warp_column + place.column()] = value;
    });
    __syncthreads();
#pragma unroll 1
    for (int index = thread_index() * kPackSize; index < rows * kColumns;
         index += kThreads * kPackSize) {
      const int row = index / kColumns;
      const int column = index % kColumns;
      if (const int count = pack_count(column, columns); count > 0) {
        visit(row, column, count, load_pack(tile + row * kStride + column, kPackSize));
      }
    }
    __syncthreads();
  }
};

}  // namespace lockstep::cuda

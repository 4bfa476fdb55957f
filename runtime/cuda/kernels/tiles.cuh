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

  // All threads of the block start to fill it. Row r comes from row source_row(r) of the source.
  // Where that is `rows` or more, and past `columns`, it gets zeros, and the source is not read.
  template <int kThreads, typename SourceRow>
  __device__ __forceinline__ void fill(const Element* source, int64_t stride, int rows, int columns,
                                       SourceRow source_row) const {
    if (!is_aligned(source) || stride % kVector != 0) {
      fill_by_element<kThreads>(source, stride, rows, columns, source_row);
      return;
    }
    const unsigned thread = anew(threadIdx.x);
    const int column = thread % (kColumns / kVector) * kVector;
    const int count = column < columns ? smaller(columns - column, kVector) : 0;
#pragma unroll 1
    for (int place = thread / (kColumns / kVector); place < kRows;
         place += rows_at_once(kThreads)) {
      const int row = source_row(place);
      const int bytes = row < rows ? count * static_cast<int>(sizeof(Element)) : 0;
      start_copy<sizeof(uint4)>(data + place * kStride + column,
                                bytes > 0 ? source + row * stride + column : source, bytes);
    }
  }

  template <int kThreads>
  __device__ __forceinline__ void fill(const Element* source, int64_t stride, int rows,
                                       int columns) const {
    fill<kThreads>(source, stride, rows, columns, [](int row) { return row; });
  }

  // The same for an aligned source that has the whole tile. `own` is the thread's first vector.
  template <int kThreads>
  __device__ __forceinline__ void fill_whole(const Element* own, int stride) const {
#pragma unroll
    for (int first = 0; first < kRows; first += rows_at_once(kThreads)) {
      start_whole_copy(data + (first + own_row()) * kStride + own_column(),
                       own + int64_t{first} * stride);
    }
  }

  __device__ __forceinline__ static int own_row() { return threadIdx.x / (kColumns / kVector); }
  __device__ __forceinline__ static int own_column() {
    return threadIdx.x % (kColumns / kVector) * kVector;
  }
  __host__ __device__ static constexpr int rows_at_once(int threads) {
    return threads / (kColumns / kVector);
  }

  template <int kThreads, typename SourceRow>
  __device__ __forceinline__ void fill_by_element(const Element* source, int64_t stride, int rows,
                                                  int columns, SourceRow source_row) const {
    static_assert(kThreads % (kColumns / kVector) == 0 && kRows % rows_at_once(kThreads) == 0);
#pragma unroll 1
    for (int index = anew(threadIdx.x); index < kRows * kColumns; index += kThreads) {
      const int row = source_row(index / kColumns);
      const int column = index % kColumns;
      data[index / kColumns * kStride + column] =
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

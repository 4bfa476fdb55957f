// One warp's part of a product. 16-bit operands go through the tensor cores in blocks of 16 that
// ascend from the start of the tile. Float32 operands ascend one FMA at a time, into sums that lie
// in the same lanes.
#pragma once

#include "runtime/cuda/kernels/tiles.cuh"
#include "runtime/cuda/kernels/warp_sums.cuh"

namespace lockstep::cuda {

// An operand in shared memory. "Outer" is the rows of a left operand or the columns of a right one.
template <typename Element, bool kDepthMajor>
struct Factor {
  __device__ __forceinline__ const Element* at(int outer, int depth) const {
    return kDepthMajor ? data + depth * stride + outer : data + outer * stride + depth;
  }

  __device__ __forceinline__ Factor from(int depth) const { return {at(0, depth), stride}; }

  // Four matrices of 8 × 8. This lane names a row of the one at (outer, depth).
  __device__ __forceinline__ void load(uint32_t (&pairs)[4], int outer, int depth) const {
    load_matrices<kDepthMajor>(pairs, at(outer, depth) + lane_index() % 8 * stride);
  }

  const Element* data;
  int stride;
};

template <bool kDepthMajor, typename Element, int kRows, int kColumns>
__device__ __forceinline__ Factor<Element, kDepthMajor> factor_of(
    const SharedTile<Element, kRows, kColumns>& tile, int first_outer = 0) {
  constexpr int kStride = SharedTile<Element, kRows, kColumns>::kStride;
  return {tile.data + (kDepthMajor ? first_outer : first_outer * kStride), kStride};
}

// sums += 16 of the depth, from `depth`, whose left fragments the lanes already hold.
template <typename Sums, typename Element, bool kDepthMajor>
__device__ __forceinline__ void add_block(Sums& sums, const uint32_t (&left)[Sums::kDown][4],
                                          Factor<Element, kDepthMajor> right, int depth) {
  const int matrix = lane_index() / 8;
#pragma unroll
  for (int across = 0; across < Sums::kAcross; across += 2) {
    uint32_t pairs[4];
    right.load(pairs, across * 8 + matrix / 2 * 8, depth + matrix % 2 * 8);
#pragma unroll
    for (int down = 0; down < Sums::kDown; ++down) {
      multiply_fragments<Element>(sums.values[down][across], left[down], pairs[0], pairs[1]);
      multiply_fragments<Element>(sums.values[down][across + 1], left[down], pairs[2], pairs[3]);
    }
  }
}

template <int kDepth, typename Sums, typename Element, bool kLeftMajor, bool kRightMajor>
__device__ __forceinline__ void add_product(Sums& sums, Factor<Element, kLeftMajor> left,
                                            Factor<Element, kRightMajor> right) {
  if constexpr (std::is_same_v<Element, float>) {
#pragma unroll 2
    for (int depth = 0; depth < kDepth; ++depth) {
      sums.for_each([&](Place place, float& sum) {
        sum = fmaf(*left.at(place.row(), depth), *right.at(place.column(), depth), sum);
      });
    }
  } else {
    const int matrix = lane_index() / 8;
#pragma unroll
    for (int depth = 0; depth < kDepth; depth += 16) {
      uint32_t pairs[Sums::kDown][4];
#pragma unroll
      for (int down = 0; down < Sums::kDown; ++down) {
        left.load(pairs[down], down * 16 + matrix % 2 * 8, depth + matrix / 2 * 8);
      }
      add_block(sums, pairs, right, depth);
    }
  }
}

// The left operand is the result of an earlier product, which is rounded to the right one's type.
template <int kColumns, int kDepth, typename Element>
__device__ __forceinline__ void add_product(WarpSums<16, kColumns>& sums,
                                            const WarpSums<16, kDepth>& left,
                                            Factor<Element, true> right) {
  if constexpr (std::is_same_v<Element, float>) {
#pragma unroll
    for (int depth = 0; depth < kDepth; ++depth) {
      const int owner = lane_index() / 4 * 4 + depth % 8 / 2;
      const float (&fragment)[4] = left.values[0][depth / 8];
      const float factors[] = {__shfl_sync(kAllLanes, fragment[depth % 2], owner),
                               __shfl_sync(kAllLanes, fragment[2 + depth % 2], owner)};
      sums.for_each([&](Place place, float& sum) {
        sum = fmaf(factors[place.half()], *right.at(place.column(), depth), sum);
      });
    }
  } else {
#pragma unroll
    for (int depth = 0; depth < kDepth; depth += 16) {
      uint32_t pairs[1][4];
      round_to_fragment<Element>(left, depth / 16, pairs[0]);
      add_block(sums, pairs, right, depth);
    }
  }
}

}  // namespace lockstep::cuda

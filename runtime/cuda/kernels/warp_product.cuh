// One warp's part of a product. 16-bit operands go through the tensor cores in blocks of 16 that
// ascend from the start of the tile. Float32 operands ascend one FMA at a time, into sums that lie
// in the same lanes.
#pragma once

#include "runtime/cuda/kernels/tiles.cuh"

namespace lockstep::cuda {

// Which of a lane's sums. Lane 4g + t has rows g and g + 8, and columns 2t and 2t + 1, of each
// fragment of 16 × 8.
struct Place {
  int down;
  int across;
  int slot;

  // The lane's first or second row of the fragment.
  __device__ __forceinline__ int half() const { return slot / 2; }
  __device__ __forceinline__ int row() const { return down * 16 + half() * 8 + lane_index() / 4; }
  __device__ __forceinline__ int column() const {
    return across * 8 + lane_index() % 4 * 2 + slot % 2;
  }
};

template <int kRows, int kColumns>
struct WarpSums {
  static constexpr int kDown = kRows / 16;
  static constexpr int kAcross = kColumns / 8;
  static constexpr int kBytes = kDown * kAcross * sizeof(float4);

  __device__ __forceinline__ float& operator[](Place place) {
    return values[place.down][place.across][place.slot];
  }

  template <typename Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int index = 0; index < kDown * kAcross * 4; ++index) {
      const Place place = {index / 4 / kAcross, index / 4 % kAcross, index % 4};
      visit(place, (*this)[place]);
    }
  }

  // Ends one grain of the fixed tree: see runtime/cpu/sum_tree.h. Finished subtrees wait in the
  // block's `stack`, and the sums start again from zero. After the last grain they hold the total.
  template <int kThreads>
  __device__ __forceinline__ void end_grain(int grain, int grains, std::byte* stack) {
    const bool is_last = grain + 1 == grains;
    int level = __popc(grain);
    const auto on_stack = [&](int index) -> float4& {
      return reinterpret_cast<float4*>(
          stack)[(level * kDown * kAcross + index) * kThreads + thread_index()];
    };
#pragma unroll 1
    for (int merges = is_last ? level : __ffs(~grain) - 1; merges > 0; --merges) {
      --level;
#pragma unroll
      for (int index = 0; index < kDown * kAcross; ++index) {
        const float4 earlier = on_stack(index);
        float (&own)[4] = values[index / kAcross][index % kAcross];
        own[0] += earlier.x;
        own[1] += earlier.y;
        own[2] += earlier.z;
        own[3] += earlier.w;
      }
    }
    if (!is_last) {
#pragma unroll
      for (int index = 0; index < kDown * kAcross; ++index) {
        const float (&own)[4] = values[index / kAcross][index % kAcross];
        on_stack(index) = {own[0], own[1], own[2], own[3]};
      }
      *this = {};
    }
  }

  float values[kDown][kAcross][4] = {};
};

// With several grains, only so many blocks run as have room for a stack, and each takes many tasks.
struct TreeStacks {
  TreeStacks(const Queue& queue, int64_t grains, int64_t level_bytes)
      : memory(queue.scratch),
        bytes(std::bit_width(static_cast<uint64_t>(grains - 1)) * level_bytes) {}

  int64_t blocks_for(int64_t tasks) const {
    return bytes == 0 ? tasks : smaller(tasks, kProductScratchBytes / bytes);
  }
  __device__ __forceinline__ std::byte* own() const { return memory + blockIdx.x * bytes; }

  std::byte* memory;
  int64_t bytes;
};

// An operand in shared memory. "Outer" is the rows of a left operand or the columns of a right one.
template <typename Element, bool kDepthMajor>
struct Factor {
  __device__ __forceinline__ const Element* at(int outer, int depth) const {
    return kDepthMajor ? data + depth * stride + outer : data + outer * stride + depth;
  }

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

template <typename Element>
__device__ __forceinline__ uint32_t rounded_pair(float low, float high) {
  uint32_t bits = 0;
  if constexpr (std::is_same_v<Element, __half>) {
    const __half2_raw pair = __floats2half2_rn(low, high);
    memcpy(&bits, &pair, sizeof(bits));
  } else {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
    memcpy(&bits, &pair, sizeof(bits));
  }
  return bits;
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
#pragma unroll
      for (int matrix = 0; matrix < 4; ++matrix) {
        const float (&fragment)[4] = left.values[0][depth / 8 + matrix / 2];
        pairs[0][matrix] =
            rounded_pair<Element>(fragment[matrix % 2 * 2], fragment[matrix % 2 * 2 + 1]);
      }
      add_block(sums, pairs, right, depth);
    }
  }
}

}  // namespace lockstep::cuda

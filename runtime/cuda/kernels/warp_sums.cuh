// A warp's sums, as they lie in its lanes. `mma.sync` and `wgmma` lay them out alike, so whatever
// follows a product is written once for both, and gives the same bits.
#pragma once

#include "runtime/cuda/kernels/packs.cuh"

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
  __device__ __forceinline__ int column() const { return first_column() + columns_on(); }

  // The column in two parts, of which the second is known when a loop is unrolled.
  __device__ __forceinline__ static int first_column() { return lane_index() % 4 * 2; }
  __device__ __forceinline__ int columns_on() const { return across * 8 + slot % 2; }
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

  // A finished subtree of the fixed tree waits in memory. Its vectors lie kThreads apart, so that
  // neighbouring threads touch neighbouring addresses.
  template <int kThreads>
  __device__ __forceinline__ void park(float4* place) const {
#pragma unroll
    for (int index = 0; index < kDown * kAcross; ++index) {
      const float (&own)[4] = values[index / kAcross][index % kAcross];
      place[index * kThreads] = {own[0], own[1], own[2], own[3]};
    }
  }

  template <int kThreads>
  __device__ __forceinline__ void add_parked(const float4* place) {
#pragma unroll
    for (int index = 0; index < kDown * kAcross; ++index) {
      const float4 earlier = place[index * kThreads];
      float (&own)[4] = values[index / kAcross][index % kAcross];
      own[0] += earlier.x;
      own[1] += earlier.y;
      own[2] += earlier.z;
      own[3] += earlier.w;
    }
  }

  // Ends one grain of the fixed tree, which pairs neighbours as a binary counter carries. A subtree
  // of 2^h grains waits at place(h). After the last grain the sums hold the total, and after any
  // other they start again from zero.
  template <int kThreads, typename PlaceOf>
  __device__ __forceinline__ void end_grain(int grain, bool is_last, PlaceOf place) {
    int height = 0;
#pragma unroll 1
    for (; is_last ? grain >> height != 0 : (grain >> height) % 2 == 1; ++height) {
      if ((grain >> height) % 2 == 1) {
        add_parked<kThreads>(place(height));
      }
    }
    if (!is_last) {
      park<kThreads>(place(height));
      *this = {};
    }
  }

  float values[kDown][kAcross][4] = {};
};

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

// Columns 16 × `block` and on of a result, rounded, as the left operand of the next product.
template <typename Element, int kColumns>
__device__ __forceinline__ void round_to_fragment(const WarpSums<16, kColumns>& sums, int block,
                                                  uint32_t (&pairs)[4]) {
#pragma unroll
  for (int matrix = 0; matrix < 4; ++matrix) {
    const float (&fragment)[4] = sums.values[0][2 * block + matrix / 2];
    pairs[matrix] = rounded_pair<Element>(fragment[matrix % 2 * 2], fragment[matrix % 2 * 2 + 1]);
  }
}

}  // namespace lockstep::cuda

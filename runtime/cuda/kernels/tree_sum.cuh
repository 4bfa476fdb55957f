#pragma once

#include "runtime/cuda/kernels/packs.cuh"

namespace lockstep::cuda {

// The fixed tree over up to kMaxGrains packs. Level i of the stack holds a subtree of 2^i while bit
// i of the count so far is set.
template <typename Load>
__device__ __forceinline__ Pack tree_sum(int count, Load load) {
  constexpr int kLevels = 7;
  static_assert(kMaxGrains < 1 << kLevels);
  Pack stack[kLevels] = {};
  Pack carry{};
  for (int part = 0; part < count; ++part) {
    carry = load(part);
    const int merges = part + 1 == count ? kLevels : __ffs(~part) - 1;
#pragma unroll
    for (int level = 0; level < kLevels; ++level) {
      if (level < merges && (part >> level & 1) != 0) {
        carry = stack[level] + carry;
      } else if (level == merges) {
        stack[level] = carry;
      }
    }
  }
  return carry;
}

}  // namespace lockstep::cuda

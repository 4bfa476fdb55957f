// The fixed tree over grains, evaluated in one pass from left to right.
//
// The tree pairs neighbours from the bottom up, as in ((0 1) (2 3)) (4 5). Finished subtrees wait
// on a stack, one for each set bit of the number of grains done, as in a binary counter.
#pragma once

#include <bit>
#include <cstdint>

namespace lockstep::cpu {

// The grain is summed into stack[level]. Then stack[level - 1] down to stack[level - merges] are
// added to it, and the sum replaces the last of them. The whole tree ends in stack[0].
struct TreeStep {
  int level;
  int merges;
};

constexpr TreeStep tree_step(int64_t grain, int64_t grains) {
  const int level = std::popcount(static_cast<uint64_t>(grain));
  return {level, grain + 1 == grains ? level : std::countr_one(static_cast<uint64_t>(grain))};
}

// result[i] = the tree over parts[grain * stride + i]. Overwrites `parts`.
template <typename Element>
void sum_by_tree(Element* parts, int64_t grains, int64_t stride, int64_t count, Element* result) {
  for (int64_t distance = 1; distance < grains; distance *= 2) {
    for (int64_t left = 0; left + distance < grains; left += 2 * distance) {
      for (int64_t i = 0; i < count; ++i) {
        parts[left * stride + i] += parts[(left + distance) * stride + i];
      }
    }
  }
  for (int64_t i = 0; i < count; ++i) {
    result[i] = parts[i];
  }
}

}  // namespace lockstep::cpu

// Decides which examples share a row. It sees only their lengths, so it serves any task.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace lockstep {

enum class Packing { kNone, kInOrder, kGreedy };

// Greedy packing rearranges examples only within windows of this many.
inline constexpr size_t kPackingWindow = 500;

// For each row, the indices of its examples in rising order. No length exceeds `row_length`.
std::vector<std::vector<size_t>> pack(const std::vector<int64_t>& lengths, int64_t row_length,
                                      Packing packing);

}  // namespace lockstep

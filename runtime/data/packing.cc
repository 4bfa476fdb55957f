#include "runtime/data/packing.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace lockstep {
namespace {

using Rows = std::vector<std::vector<size_t>>;

// First fit, longest example first. The rows are then put in the order of their first examples, so
// that an unshuffled run does not see each window sorted by length.
Rows pack_window(const std::vector<int64_t>& lengths, size_t begin, size_t end,
                 int64_t row_length) {
  std::vector<size_t> order(end - begin);
  std::iota(order.begin(), order.end(), begin);
  std::ranges::sort(order, {}, [&](size_t index) { return std::pair(-lengths[index], index); });
  Rows rows;
  std::vector<int64_t> room;
  for (const size_t index : order) {
    const size_t row =
        std::ranges::find_if(room, [&](int64_t left) { return left >= lengths[index]; }) -
        room.begin();
    if (row == rows.size()) {
      rows.emplace_back();
      room.push_back(row_length);
    }
    rows[row].push_back(index);
    room[row] -= lengths[index];
  }
  for (std::vector<size_t>& row : rows) {
    std::ranges::sort(row);
  }
  std::ranges::sort(rows);
  return rows;
}

}  // namespace

Rows pack(const std::vector<int64_t>& lengths, int64_t row_length, Packing packing) {
  Rows rows;
  if (packing == Packing::kGreedy) {
    for (size_t begin = 0; begin < lengths.size(); begin += kPackingWindow) {
      const size_t end = std::min(begin + kPackingWindow, lengths.size());
      const Rows window = pack_window(lengths, begin, end, row_length);
      rows.insert(rows.end(), window.begin(), window.end());
    }
    return rows;
  }
  int64_t room = 0;
  for (size_t index = 0; index < lengths.size(); ++index) {
    if (rows.empty() || packing == Packing::kNone || lengths[index] > room) {
      rows.emplace_back();
      room = row_length;
    }
    rows.back().push_back(index);
    room -= lengths[index];
  }
  return rows;
}

}  // namespace lockstep

// Which ranks work together.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

// An axis of the mesh, or a part of one. A rank's coordinate on it is rank / stride % size.
struct RankAxis {
  int64_t size = 1;
  int64_t stride = 1;
};

// The ranks that differ from one rank only along some axes.
struct RankGroup {
  std::vector<int> ranks;  // In the order of their shards: the first axis varies slowest.
  int64_t index = 0;       // Of that one rank.

  int64_t size() const { return std::ssize(ranks); }
};

RankGroup group_along(std::span<const RankAxis> axes, int rank);

}  // namespace lockstep

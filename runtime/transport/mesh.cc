#include "runtime/transport/mesh.h"

namespace lockstep {

RankGroup group_along(std::span<const RankAxis> axes, int rank) {
  RankGroup group = {.ranks = {rank}};
  for (const RankAxis& axis : axes) {
    const int64_t own = rank / axis.stride % axis.size;
    std::vector<int> widened;
    for (const int member : group.ranks) {
      for (int64_t coordinate = 0; coordinate < axis.size; ++coordinate) {
        widened.push_back(static_cast<int>(member + (coordinate - own) * axis.stride));
      }
    }
    group = {std::move(widened), group.index * axis.size + own};
  }
  return group;
}

}  // namespace lockstep

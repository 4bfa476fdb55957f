#include "models/manual/launcher.h"

namespace lockstep::manual {
namespace {

RankGroup along(int64_t size, int64_t stride, int rank) {
  const RankAxis axis = {size, stride};
  return group_along({&axis, 1}, rank);
}

}  // namespace

Groups::Groups(const Layout& layout, HeadCounts heads, int rank)
    : data(along(layout.data, layout.tensor, rank)),
      tensor(along(layout.tensor, 1, rank)),
      key_value(along(std::max<int64_t>(layout.tensor / heads.key_value, 1), 1, rank)),
      world(along(layout.ranks(), 1, rank)) {}

void Launcher::operator()(const char* kernel, std::vector<TensorView> inputs,
                          std::vector<TensorView> outputs, std::vector<KernelAttribute> attributes,
                          int64_t shard_index) {
  if (status_.ok()) {
    status_ = device_.launch(Stream::kCompute, {kernel, std::move(inputs), std::move(outputs),
                                                std::move(attributes), workspace_, shard_index});
  }
}

void Launcher::all_reduce(const RankGroup& group, const TensorView& tensor) {
  if (status_.ok()) {
    status_ = collectives_.all_reduce(group, tensor, workspace_);
  }
}

void Launcher::gather_features(const RankGroup& group, const TensorView& shard,
                               const TensorView& whole) {
  if (status_.ok()) {
    status_ = collectives_.all_gather(group, shard, 2, whole, workspace_);
  }
}

}  // namespace lockstep::manual

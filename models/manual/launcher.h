#pragma once

#include "runtime/job/layout.h"
#include "runtime/transport/collectives.h"

namespace lockstep::manual {

// The groups that one rank belongs to.
struct Groups {
  Groups(const Layout& layout, HeadCounts heads, int rank);

  RankGroup data;
  RankGroup tensor;
  RankGroup key_value;  // The tensor ranks that share one KV head; one rank if there are enough.
  RankGroup world;
};

// Launches kernels and collectives. After an error it does nothing, so that the passes read as
// straight-line code and the status is checked once.
class Launcher {
 public:
  Launcher(Device& device, Transport& transport, std::span<std::byte> workspace)
      : device_(device), collectives_(device, transport), workspace_(workspace) {}

  void operator()(const char* kernel, std::vector<TensorView> inputs,
                  std::vector<TensorView> outputs, std::vector<KernelAttribute> attributes = {},
                  int64_t shard_index = 0);

  void all_reduce(const RankGroup& group, const TensorView& tensor);
  void gather_features(const RankGroup& group, const TensorView& shard, const TensorView& whole);

  const absl::Status& status() const { return status_; }

 private:
  Device& device_;
  Collectives collectives_;
  std::span<std::byte> workspace_;
  absl::Status status_;
};

}  // namespace lockstep::manual

// A model's weights on their way into the ranks, shard by shard.
#pragma once

#include "runtime/train/cluster.h"

namespace lockstep {

// From the job's checkpoint, which must fit the model exactly, or at random.
absl::Status initialize_weights(const Program& program, Cluster& cluster);

// The name of a weight that holds a NaN or an infinity, or an empty text.
absl::StatusOr<std::string> find_non_finite_weight(const Program& program, Cluster& cluster);

}  // namespace lockstep

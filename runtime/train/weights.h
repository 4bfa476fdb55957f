// A model's weights on their way in and out of the ranks, shard by shard.
#pragma once

#include "runtime/train/cluster.h"

namespace lockstep {

// From the job's checkpoint, which must fit the model exactly, or at random.
absl::Status initialize_weights(const Program& program, Cluster& cluster);

// Writes the parameters as one safetensors file.
absl::Status save_weights(Cluster& cluster, const std::filesystem::path& file);

// The name of a weight that holds a NaN or an infinity, or an empty text.
absl::StatusOr<std::string> find_non_finite_weight(Cluster& cluster);

}  // namespace lockstep

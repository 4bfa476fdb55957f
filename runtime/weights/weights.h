// A model's weights on their way into and out of the ranks, shard by shard.
#pragma once

#include "runtime/engine/cluster.h"
#include "runtime/weights/stored_tensors.h"

namespace lockstep {

// Refuses a file that lacks a tensor, has another shape for one, or has one more whose name does
// not end in one of `redundant`.
absl::Status check_tensors(const StoredTensors& tensors, const std::filesystem::path& folder,
                           const WeightReader& reader, const std::vector<std::string>& redundant,
                           const std::string& config = "config.json");

using WeightSource = absl::FunctionRef<absl::Status(const StateTensor&, const ShardPiece&)>;

// A parameter and its copies are filled together when they are the same shard.
absl::Status fill_tensors(Rank& rank, absl::FunctionRef<bool(const StateTensor&)> is_filled,
                          WeightSource source);

using PieceSink = absl::FunctionRef<absl::Status(const std::string& name, const ShardPiece&)>;

// Over all ranks, this visits each element of `tensors` once. Frozen weights count as parameters.
absl::Status read_owned_shards(const Rank& rank, const StoredTensors& tensors, StateRole role,
                               PieceSink sink);

// From the job's checkpoint, which must fit the model but for what tied_head.h allows, or at
// random. An adapter comes from lora_path, or is new.
absl::Status initialize_weights(const Program& program, Cluster& cluster, bool stays_tied,
                                std::ostream& log);

// Completes a random start. A run is known by the hash of its weights before this, so that
// checkpoints from releases that did not clear these rows still belong to their jobs.
absl::Status clear_padding_rows(const Program& program, Cluster& cluster);

// The name of a weight that holds a NaN or an infinity, or an empty text.
absl::StatusOr<std::string> find_non_finite_weight(const Program& program, Cluster& cluster);

}  // namespace lockstep

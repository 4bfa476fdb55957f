// How a job's ranks and rows are divided.
#pragma once

#include <array>

#include "common/pipeline_schedule.h"
#include "runtime/job/grains.h"

namespace lockstep {

// Ranks are numbered by stage, and then along the data, the context and the tensor axis.
struct Layout {
  int64_t data = 1;  // With the ranks that ZeRO shards over.
  int64_t tensor = 1;
  int64_t micro_batch = 1;   // Rows, on one rank.
  int64_t accumulation = 1;  // Micro-batches a step.
  // The leaves of every tree of sums. Unlike the rest, it is part of what the job computes.
  int64_t grains = 1;
  int64_t pipeline = 1;
  int64_t chunks_per_stage = 1;
  Schedule schedule = Schedule::k1F1B;
  int64_t sharding = 1;        // Neighbours on the data axis that share one copy of the state.
  int64_t sharding_level = 0;  // The ZeRO stage.
  bool sequence_parallel = false;
  int64_t context = 1;  // Ranks that share a row. ZeRO shards over them too.
  int64_t expert = 1;   // Neighbours on the data axis that share out one copy of the experts.

  std::array<int64_t, 4> degrees() const { return {tensor, context, expert, pipeline}; }
  int64_t ranks_per_row() const { return context * tensor; }
  int64_t ranks_per_stage() const { return data * ranks_per_row(); }
  int64_t ranks() const { return pipeline * ranks_per_stage(); }
  int64_t stage_of(int64_t rank) const { return rank / ranks_per_stage(); }
  int64_t data_index_of(int64_t rank) const { return rank / ranks_per_row() % data; }
  int64_t chunks() const { return pipeline * chunks_per_stage; }
  int64_t stage_of_chunk(int64_t chunk) const {
    return Pipeline{schedule, pipeline, chunks()}.stage_of(chunk);
  }
  // The earlier chunks take the layers that are left over, as the last one also has the head.
  int64_t first_layer_of(int64_t chunk, int64_t layers) const {
    return layers / chunks() * chunk + std::min(chunk, layers % chunks());
  }
  int64_t global_batch() const { return data * micro_batch * accumulation; }

  // Such as "tensor 2 x data 2, 4 micro-batches of 1 row".
  std::string describe() const;
  // The job keys that give this layout.
  Json to_keys() const;
};

// For each of the model's layers, whether the job's recomputation applies to it.
absl::StatusOr<std::vector<bool>> recomputed_layers(const LayoutKeys& job, int64_t layers);

// Refuses degrees that do not fit the model, the devices or the batch.
absl::StatusOr<Layout> resolve_layout(const KeyGroups<LayoutKeys, NumericsKeys>& job,
                                      HeadCounts heads);

// The released forms, which a braced job or a function pointer needs.
inline absl::StatusOr<std::vector<bool>> recomputed_layers(const Job& job, int64_t layers) {
  return recomputed_layers(job.group<LayoutKeys>(), layers);
}
inline absl::StatusOr<Layout> resolve_layout(const Job& job, HeadCounts heads) {
  return resolve_layout(job.group<KeyGroups<LayoutKeys, NumericsKeys>>(), heads);
}

}  // namespace lockstep

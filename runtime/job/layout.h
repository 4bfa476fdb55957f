// How a job's ranks and rows are divided.
#pragma once

#include "runtime/job/job.h"

namespace lockstep {

struct HeadCounts {
  int64_t query = 1;
  int64_t key_value = 1;
};

// Rank r is at r / tensor on the data axis, and at r % tensor on the tensor axis.
struct Layout {
  int64_t data = 1;
  int64_t tensor = 1;
  int64_t micro_batch = 1;   // Rows, on one rank.
  int64_t accumulation = 1;  // Micro-batches a step.
  // The leaves of every tree of sums. Unlike the rest, it is part of what the job computes.
  int64_t grains = 1;

  int64_t ranks() const { return data * tensor; }
  int64_t global_batch() const { return data * micro_batch * accumulation; }

  // Such as "tensor 2 x data 2, 4 micro-batches of 1 row".
  std::string describe() const;
};

// Refuses degrees that do not fit the model, the devices or the batch.
absl::StatusOr<Layout> resolve_layout(const Job& job, HeadCounts heads);

}  // namespace lockstep

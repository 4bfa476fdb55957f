// Finds out why a step is not finite: which tensor, and which of its rows.
#pragma once

#include "runtime/engine/batch.h"
#include "runtime/engine/cluster.h"

namespace lockstep {

// A step, with the inputs of its last attempt.
struct FaultyStep {
  const Dataset& data;
  std::span<const int64_t> indices;  // Of the rows in the data.
  RowList rows;
  const StepCounts& counts;
  const TrainingStep& inputs;
  const UpdateResult& result;
  double loss = 0;
};

struct StepFault {
  std::string cause;  // A clause.
  std::string rows;   // Sentences that name them.
};

// Both are the same on every layout, and the search leaves the state as it is. It fails if a weight
// is not finite itself, as there then is no good state to save or to go on from.
absl::StatusOr<StepFault> find_fault(const Program& program, Cluster& cluster,
                                     const FaultyStep& step);

}  // namespace lockstep

// The evaluations of a job that samples. Each uses the same random numbers.
#pragma once

#include "runtime/generation/rollouts.h"

namespace lockstep {

struct SampledEvaluation {
  Json metrics;
  std::vector<Json> samples;
};

// As evaluate(). Groups get replies and rewards first. Any other row is evaluated as it is, and its
// prompts get a reply each.
absl::StatusOr<SampledEvaluation> evaluate_with_samples(const Program& program, Cluster& cluster,
                                                        Rollouts& rollouts, const Dataset& dataset,
                                                        int64_t most_batches,
                                                        const std::string& prefix,
                                                        RunPosition position);

}  // namespace lockstep

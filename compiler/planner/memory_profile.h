// How much of a stage's arena is in use as a predicted step goes on.
#pragma once

#include "compiler/planner/prediction.h"

namespace lockstep::planner {

// For each of `slices` equal parts of the stage's time up to `end`, the most bytes of activations
// and buffers that are live in it.
std::vector<int64_t> live_bytes_over_time(const plan::Plan& plan, int stage,
                                          const verifier::StageTimes& times, const Prices& prices,
                                          double end, int slices);

}  // namespace lockstep::planner

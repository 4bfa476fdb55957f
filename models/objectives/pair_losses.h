// The losses of a preference pair. docs/jobs.md has their formulas.
#pragma once

#include "frontend/graph.h"

namespace lockstep {

// A value for each pair's two replies.
struct Replies {
  Tensor chosen;
  Tensor rejected;
};

// `ratios` are the policy's log-probabilities minus the reference's, and `margin` is β × their
// difference. The result includes pref_loss_ratio.
Tensor pair_losses(const Job& job, const Replies& ratios, Tensor margin);

}  // namespace lockstep

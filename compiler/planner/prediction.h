// Plays a compiled plan's step on priced hardware.
#pragma once

#include "compiler/planner/prices.h"
#include "runtime/plan/verifier/checks.h"

namespace lockstep::planner {

// How the busiest stage spends a step.
struct StepTime {
  double compute = 0;
  double communication = 0;  // Of the passes, as far as nothing hides it.
  double waiting = 0;        // For other stages, for ranks with longer rows, or for a core.
  double update = 0;         // With the gradients' reduction.

  double total() const { return compute + communication + waiting + update; }
};

struct Prediction {
  StepTime time;
  std::vector<verifier::StageTimes> stages;  // They point into the plan.
};

absl::StatusOr<Prediction> predict(const plan::Plan& plan, const Prices& prices);

}  // namespace lockstep::planner

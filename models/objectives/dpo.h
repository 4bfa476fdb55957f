#pragma once

#include "common/check.h"
#include "models/objective.h"

namespace lockstep {

// Direct preference optimization, with the job's loss_type.
void add_dpo_loss(ForwardPass& pass);

// Adds one micro-batch's inputs, forward pass, loss and metrics to `graph`.
inline void add_dpo_objective(Graph& graph, const LanguageModel& model, const Job& job,
                              const Layout& layout) {
  ForwardPass pass(graph, model, job, layout, RowForm::kPairs);
  add_dpo_loss(pass);
  LOCKSTEP_CHECK(pass.finish(built_in_task(RowForm::kPairs)).ok());
}

}  // namespace lockstep

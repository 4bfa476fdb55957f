#pragma once

#include "common/check.h"
#include "models/objective.h"

namespace lockstep {

// SFT and pretraining: the mean negative log-probability of the step's labels.
void add_next_token_loss(ForwardPass& pass);

// Adds one micro-batch's inputs, forward pass, loss and metrics to `graph`.
inline void add_next_token_objective(Graph& graph, const LanguageModel& model, const Job& job,
                                     const Layout& layout) {
  ForwardPass pass(graph, model, job, layout, RowForm::kSequences);
  add_next_token_loss(pass);
  LOCKSTEP_CHECK(pass.finish(built_in_task(RowForm::kSequences)).ok());
}

}  // namespace lockstep

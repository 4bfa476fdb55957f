#pragma once

#include "models/language_model.h"

namespace lockstep {

// Direct preference optimization with the sigmoid loss. Adds one micro-batch's inputs, loss and
// metrics to `graph`.
void add_dpo_objective(Graph& graph, const LanguageModel& model, const Job& job,
                       const Layout& layout);

}  // namespace lockstep

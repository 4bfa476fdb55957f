#pragma once

#include "models/language_model.h"

namespace lockstep {

// SFT and pretraining: the mean negative log-probability of the step's labels.
void add_next_token_objective(Graph& graph, const LanguageModel& model, const Job& job,
                              const Layout& layout);

}  // namespace lockstep

// Compiles a model a second time, as the step that decodes.
#pragma once

#include "compiler/pipeline.h"
#include "models/language_model.h"

namespace lockstep {

// `plan` is the model's finished step. The sampler uses its weights as they lie there.
absl::Status add_sampler(
    const LanguageModel& model,
    const KeyGroups<OptimizerKeys, NumericsKeys, RowKeys, LayoutKeys, SamplingKeys>& job,
    const BuildOptions& options, plan::Plan& plan);

}  // namespace lockstep

// A job's model, from the registry or through PyTorch.
#pragma once

#include <ostream>

#include "models/language_model.h"
#include "runtime/engine/engine.h"

namespace lockstep::imported {

// By the job's `frontend`, or else by whether this program has the family.
bool is_imported(const ModelKeys& job, const Json& config);

// Python runs once for each config, and not at all if that has a description already.
absl::StatusOr<std::unique_ptr<LanguageModel>> make_job_model(const ModelKeys& job,
                                                              const JsonDocument& config);

// Has PyTorch run an imported model's starting weights. Where that can show nothing, `log` says so.
absl::StatusOr<std::optional<Probe>> make_probe(const Program& program, std::ostream& log);

}  // namespace lockstep::imported

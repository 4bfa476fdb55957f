#pragma once

#include <memory>

#include "models/language_model.h"

namespace lockstep {

// The model that a config.json describes, by its `model_type`.
absl::StatusOr<std::unique_ptr<LanguageModel>> make_model(const JsonDocument& config);

}  // namespace lockstep

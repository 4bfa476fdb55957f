// Turns a model into one that trains only an adapter.
#pragma once

#include "frontend/module.h"
#include "runtime/job/adapter.h"

namespace lockstep {

// Freezes the model, and gives each target an adapter that splits as its weight does by now.
// Returns remarks. Errors leave the place to the caller.
absl::StatusOr<std::vector<std::string>> add_adapters(Module& model,
                                                      const AdapterSettings& settings);

}  // namespace lockstep

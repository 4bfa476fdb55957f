#pragma once

#include "frontend/module.h"

namespace lockstep {

// Marks what the job wants computed again, by the kinds of the model's modules.
absl::Status set_recompute(Module& model, const LayoutKeys& job);

}  // namespace lockstep

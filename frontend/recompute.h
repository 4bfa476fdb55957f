#pragma once

#include "frontend/module.h"

namespace lockstep {

// Marks what the job wants computed again, by the kinds of the model's modules.
absl::Status set_recompute(Module& model, const LayoutKeys& job);

// The released form, which a braced job or a function pointer needs.
inline absl::Status set_recompute(Module& model, const Job& job) {
  return set_recompute(model, job.group<LayoutKeys>());
}

}  // namespace lockstep

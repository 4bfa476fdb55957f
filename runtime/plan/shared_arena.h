// How a plan and its sampler lie in one arena.
#pragma once

#include "runtime/plan/plan_parts.h"

namespace lockstep {

// Moves a sampler that was compiled for an arena of its own into the plan's.
absl::Status share_arena(plan::Plan& plan);

// Refuses a sampler that has other weights than the plan, or that touches any other of its globals.
// Each must be sound by itself.
absl::Status check_shared_arena(const plan::Plan& plan);

}  // namespace lockstep

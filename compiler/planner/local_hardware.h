// The cluster "local": this machine.
#pragma once

#include "compiler/planner/hardware.h"

namespace lockstep::planner {

// For the job on that many ranks. A GPU gets its preset's rates. A CPU is measured for a few
// seconds if `needs_rates`, and otherwise has only its memory right.
absl::StatusOr<Hardware> local_hardware(const Job& job, int64_t ranks, bool needs_rates);

}  // namespace lockstep::planner

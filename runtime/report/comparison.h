// Whether finished runs agree, and where they first part if not.
#pragma once

#include <ostream>
#include <span>

#include "runtime/report/finished_run.h"

namespace lockstep {

// Both print the losses, their difference and the speeds, with each run held against the first.
// They return the verdict if all agree, and else a failure that names the first step that does not.

// Bit for bit, with the weights and the optimizer's state. A failure also names the first tensor.
absl::StatusOr<std::string> compare_runs(std::span<const FinishedRun> runs, std::ostream& out);

// Only the losses, at the steps that both logged.
absl::StatusOr<std::string> compare_losses(std::span<const FinishedRun, 2> runs, double tolerance,
                                           std::ostream& out);

}  // namespace lockstep

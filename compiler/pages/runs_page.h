#pragma once

#include <span>

#include "runtime/report/finished_run.h"

namespace lockstep {

// The verdict, the loss curves, each one's difference from the first, and the speeds.
std::string runs_page(std::span<const FinishedRun> runs, const std::string& verdict);

}  // namespace lockstep

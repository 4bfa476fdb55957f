// Advice as one HTML page, which needs no script and no other file.
#pragma once

#include "compiler/planner/planner.h"

namespace lockstep::planner {

// The advice must have kept its best plan.
absl::StatusOr<std::string> to_html(const Advice& advice);

}  // namespace lockstep::planner

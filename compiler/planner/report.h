// Advice as one HTML page, which needs no script and no other file.
#pragma once

#include "compiler/planner/planner.h"

namespace lockstep::planner {

// The advice must have kept its best plan.
absl::StatusOr<std::string> to_html(const Advice& advice);

// False for a file that a slip of the hand would destroy: one that is neither empty nor a page.
bool may_write_report(const std::filesystem::path& file);

}  // namespace lockstep::planner

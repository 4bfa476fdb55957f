// Advice for people and for scripts.
#pragma once

#include "compiler/planner/planner.h"

namespace lockstep::planner {

inline constexpr size_t kTableRows = 12;

// The rows of the table, after one of headings.
std::vector<std::vector<std::string>> ranking_rows(const Advice& advice);
// What was planned for, and on what assumptions.
std::string describe_setting(const Advice& advice);
// Why the first wins, or else by how much nothing fits and what would.
std::string describe_verdict(const Advice& advice);
std::string describe_shortfall(const Advice& advice);

std::string to_text(const Advice& advice);
Json to_json(const Advice& advice);

// Such as "1.23 s" or "45.6 ms".
std::string format_seconds(double seconds);

}  // namespace lockstep::planner

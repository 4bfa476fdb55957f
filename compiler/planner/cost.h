#pragma once

#include "compiler/planner/row_fill.h"
#include "runtime/device/cost.h"
#include "runtime/plan/plan_parts.h"

namespace lockstep::planner {

// As if a micro-batch had `row_scale` times the rows that the plan gives it.
Cost cost_of(const plan::Instruction& instruction, const RowFill& fill, double row_scale,
             int64_t tensor_degree = INT64_MAX);

}  // namespace lockstep::planner

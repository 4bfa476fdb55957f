// What an instruction asks of its device, whatever the device.
#pragma once

#include "compiler/planner/row_fill.h"
#include "runtime/plan/plan_parts.h"

namespace lockstep::planner {

struct Load {
  double flops = 0;  // Of matrix products. Any other work is taken to be bound by memory.
  double read_bytes = 0;
  double written_bytes = 0;
  bool is_attention = false;
};

// As if a micro-batch had `row_scale` times the rows that the plan gives it.
Load load_of(const plan::Instruction& instruction, const RowFill& fill, double row_scale);

}  // namespace lockstep::planner

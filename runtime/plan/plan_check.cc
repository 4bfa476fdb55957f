#include "runtime/plan/plan_check.h"

#include <algorithm>
#include <cmath>

#include "common/step_names.h"

namespace lockstep {
namespace {

// Empty if there is none.
using Problem = std::string;

bool fits(int64_t offset, double bytes, const plan::Plan& plan) {
  return offset >= 0 && bytes >= 0 &&
         static_cast<double>(offset) + bytes <= static_cast<double>(plan.arena_bytes());
}

bool fits(const plan::Buffer& buffer, const plan::Plan& plan) {
  // In double, where a damaged shape cannot wrap around.
  auto bytes = static_cast<double>(element_bytes(element_type_of(buffer)));
  for (const int64_t size : buffer.shape()) {
    bytes *= size > 0 ? static_cast<double>(size) : NAN;
  }
  return fits(buffer.offset(), bytes, plan);
}

bool fits(const plan::Group& group, const plan::Plan& plan) {
  const int64_t ranks = plan.layout().data() * plan.layout().tensor();
  return std::ranges::all_of(group.axes(), [&](const plan::Axis& axis) {
    return axis.size() > 0 && axis.stride() > 0 && ranks % axis.stride() == 0 &&
           ranks / axis.stride() % axis.size() == 0;
  });
}

Problem check_instruction(const plan::Instruction& instruction, const plan::Plan& plan,
                          const Device& device) {
  const auto fits_plan = [&](const plan::Buffer& buffer) { return fits(buffer, plan); };
  if (instruction.op() != kAllReduceOp && instruction.op() != kAllGatherOp &&
      !device.has_kernel(instruction.op())) {
    return absl::StrCat("needs an op that ", device.description(), " lacks");
  }
  if (instruction.outputs().empty() || !std::ranges::all_of(instruction.inputs(), fits_plan) ||
      !std::ranges::all_of(instruction.outputs(), fits_plan) ||
      !fits(instruction.workspace_offset(), instruction.workspace_bytes(), plan)) {
    return "has a buffer outside the arena";
  }
  if (!fits(instruction.group(), plan) || !fits(instruction.first_of(), plan)) {
    return "has a group of ranks outside the mesh";
  }
  return "";
}

Problem find_problem(const plan::Plan& plan, const Device& device) {
  for (const plan::Global& global : plan.globals()) {
    const auto fits_plan = [&](const plan::Group& group) { return fits(group, plan); };
    if (!fits(global.buffer(), plan) || !fits(global.replicas(), plan) ||
        !std::ranges::all_of(global.splits(), fits_plan)) {
      return absl::StrCat("global ", global.source(), " lies outside the arena or the mesh");
    }
  }
  for (const char* name : {step_names::kMicroBatch, step_names::kUpdate}) {
    if (std::ranges::count(plan.functions(), name, &plan::Function::name) != 1) {
      return absl::StrCat("function ", name, " is missing");
    }
  }
  for (const plan::Function& function : plan.functions()) {
    for (int index = 0; index < function.instructions_size(); ++index) {
      const plan::Instruction& instruction = function.instructions(index);
      const Problem problem = check_instruction(instruction, plan, device);
      if (!problem.empty()) {
        return absl::StrCat("instruction ", index, " of ", function.name(), " (", instruction.op(),
                            " in ", instruction.location(), ") ", problem);
      }
    }
  }
  return "";
}

}  // namespace

ElementType element_type_of(const plan::Buffer& buffer) {
  if (buffer.type() == plan::Buffer::FLOAT32) {
    return ElementType::kFloat32;
  }
  return buffer.type() == plan::Buffer::INT32 ? ElementType::kInt32 : ElementType::kInt64;
}

absl::Status check_plan(const plan::Plan& plan, const Device& device) {
  const Problem problem = find_problem(plan, device);
  return problem.empty() ? absl::OkStatus()
                         : refusal("the plan's ", problem,
                                   ".\n  Compile the job again with this version of Lockstep.");
}

}  // namespace lockstep

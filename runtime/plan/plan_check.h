#pragma once

#include "runtime/device/device.h"
#include "runtime/plan/plan.pb.h"

namespace lockstep {

inline constexpr char kAllReduceOp[] = "all_reduce";
inline constexpr char kAllGatherOp[] = "all_gather";

ElementType element_type_of(const plan::Buffer& buffer);

// Refuses a plan with an op that `device` lacks, a buffer outside the arena, or a group outside the
// mesh. It does not prove that the plan computes anything sensible.
absl::Status check_plan(const plan::Plan& plan, const Device& device);

}  // namespace lockstep

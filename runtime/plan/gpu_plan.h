// A plan is the same for every device. What GPUs need beside it is added when it is loaded, so a
// plan that was compiled anywhere runs well on them, and a CPU pays nothing for that.
#pragma once

#include "runtime/plan/plan_parts.h"

namespace lockstep {

// A reduction on a GPU moves this much in one NCCL group. The size changes no bit.
inline constexpr int64_t kGpuReductionPieceBytes = int64_t{128} << 20;

// If the job runs on GPUs, gives reductions room for large pieces at the end of the arena, and
// orders the transfers as NCCL requires. The plan must be verified, and is not for saving after.
void adapt_to_device(const KeyGroups<DeviceKeys, NumericsKeys>& job, plan::Plan& plan);

// All that a rank of each stage allocates on the job's device, whether or not the plan is adapted.
std::vector<MemoryUse> memory_on_device(const KeyGroups<DeviceKeys, NumericsKeys>& job,
                                        const plan::Plan& plan);

// What NCCL takes beside that, for a rank of the stage.
int64_t estimate_nccl_bytes(const NumericsKeys& job, const plan::Plan& plan, int stage);

}  // namespace lockstep

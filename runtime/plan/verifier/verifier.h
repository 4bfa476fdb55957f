// Proves, before anything runs, that a plan's ranks can run it to the end.
#pragma once

#include "runtime/abi/plan.pb.h"
#include "runtime/device/device.h"
#include "runtime/job/job.h"

namespace lockstep {

// Refuses a plan, naming ranks and instructions, unless:
// - it has no field, attribute or value of an enum that this release does not know;
// - every instruction fits its signature in runtime/abi, and the rows of `job`;
// - every op exists on `device`, and every buffer and group lies in the arena and the mesh;
// - every send and collective has its partners, in the same order and of the same size;
// - every pass runs once on each micro-batch;
// - no rank waits for ever, although sends are not buffered;
// - every buffer still holds its tensor when it is read, and none is touched while in flight.
absl::Status verify_plan(const plan::Plan& plan, const KernelSet& device,
                         const KeyGroups<DeviceKeys, RowKeys>& job);

}  // namespace lockstep

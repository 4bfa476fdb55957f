// The cluster "local": this machine.
#pragma once

#include "compiler/planner/hardware.h"
#include "compiler/planner/row_fill.h"

namespace lockstep::planner {

// For the job on that many ranks. A GPU gets its preset's rates. A CPU is measured for a few
// seconds on rows as full as `fill`. Without that, only the memory is right.
absl::StatusOr<Hardware> local_hardware(
    const KeyGroups<ModelKeys, LayoutKeys, RowKeys, DeviceKeys>& job, int64_t ranks,
    const std::optional<RowFill>& fill);

}  // namespace lockstep::planner

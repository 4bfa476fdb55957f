#pragma once

#include "runtime/abi/plan.pb.h"
#include "runtime/engine/engine.h"

namespace lockstep {

// An engine that runs the schedule of its rank's stage. The plan must be verified.
absl::StatusOr<std::unique_ptr<Engine>> make_executor(std::shared_ptr<const plan::Plan> plan,
                                                      Device& device, Transport& transport);

}  // namespace lockstep

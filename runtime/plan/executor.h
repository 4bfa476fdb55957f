#pragma once

#include "runtime/plan/plan.pb.h"
#include "runtime/train/engine.h"

namespace lockstep {

// An engine that runs a plan's instructions in order. It allocates the arena and binds every
// instruction now, so that a step only launches.
absl::StatusOr<std::unique_ptr<Engine>> make_executor(std::shared_ptr<const plan::Plan> plan,
                                                      Device& device, Transport& transport);

}  // namespace lockstep

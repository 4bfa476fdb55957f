// NCCL lets a GPU use several communicators at once only if all ranks launch their work in one
// order. A stage's ranks share the order of their collectives, but a schedule starts each receive a
// unit of work ahead, whatever its sender does by then.
#pragma once

#include "runtime/abi/plan.pb.h"

namespace lockstep {

// Puts off the starts of transfers, as little as it takes for all stages to start them in one
// order, in the step and in the evaluation. Nothing else moves, and no start passes its finish, so
// every buffer is still in place. The plan must be verified.
void order_transfers(plan::Plan& plan);

}  // namespace lockstep

#pragma once

#include "models/objective.h"

namespace lockstep {

void add_grpo_loss(ForwardPass& pass);

}  // namespace lockstep

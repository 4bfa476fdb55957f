#pragma once

#include "models/manual/memory.h"

namespace lockstep::manual {

// Adds the last forward pass to the metrics, and returns the gradient of its log-probabilities.
TensorView next_token_loss(const NumericsKeys& job, const Memory& memory, Launcher& launch);

}  // namespace lockstep::manual

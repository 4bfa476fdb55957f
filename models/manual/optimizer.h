#pragma once

#include "models/manual/memory.h"

namespace lockstep::manual {

// Reduces the gradients and the metrics, clips, applies AdamW to this rank's rows of each weight,
// gathers the others' and clears the gradients.
void update_weights(const Setup& setup, const Groups& groups, const Memory& memory,
                    Launcher& launch);

}  // namespace lockstep::manual

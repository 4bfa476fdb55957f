// Each process reads its own host's copy of the weights, and one that differs would train a
// mixture.
#pragma once

#include "runtime/weights/stored_tensors.h"

namespace lockstep {

// Reads all of them, unless the processes have the very same files.
absl::Status check_same_weights(const StoredTensors& tensors, const WeightReader& reader);

}  // namespace lockstep

// Each process reads its own host's copy of the rows and weights. These refuse a copy that differs,
// which would otherwise train a mixture in silence.
#pragma once

#include "runtime/data/dataset.h"
#include "runtime/train/stored_tensors.h"

namespace lockstep {

// As read_rows(), and every process gets any one's error. A large corpus is only sampled before
// training, and any file may change during it.
absl::StatusOr<std::vector<Row>> read_same_rows(const Dataset& dataset,
                                                const std::vector<int64_t>& indices);

// Reads all of them, unless the processes have the very same files.
absl::Status check_same_weights(const StoredTensors& tensors, const WeightReader& reader);

}  // namespace lockstep

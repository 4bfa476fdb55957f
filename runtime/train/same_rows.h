// Each process reads its own host's copy of the rows, and one that differs would train a mixture.
#pragma once

#include "runtime/data/dataset.h"

namespace lockstep {

// As read_rows(), but it refuses a copy that differs, and every process gets any one's error. A
// large corpus is only sampled before training, and any file may change during it.
absl::StatusOr<std::vector<Row>> read_same_rows(const Dataset& dataset,
                                                const std::vector<int64_t>& indices);

}  // namespace lockstep

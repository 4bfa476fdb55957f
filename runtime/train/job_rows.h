// Finds the rows that a job names.
#pragma once

#include <cstdint>

#include "runtime/data/row_source.h"
#include "runtime/job/job.h"

namespace lockstep {

enum class DataPart : uint8_t { kTrain, kEvaluation, kTest };

// Fetches a data set of the hub, and reads no rows.
absl::StatusOr<RowSource> find_rows(const Job& job, DataPart part);

}  // namespace lockstep

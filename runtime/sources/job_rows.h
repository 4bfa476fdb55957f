// Finds the rows that a job names.
#pragma once

#include <cstdint>

#include "runtime/data/row_source.h"
#include "runtime/job/job.h"

namespace lockstep {

enum class DataPart : uint8_t { kTrain, kEvaluation, kTest };

// Like find_input(), but refuses a path that does not exist, as the value of `key`.
absl::StatusOr<std::filesystem::path> find_path(const GivenKeys& job, const char* key,
                                                const std::string& path);

// Fetches a data set of the hub, and reads no rows.
absl::StatusOr<RowSource> find_rows(const DataKeys& job, DataPart part);

}  // namespace lockstep

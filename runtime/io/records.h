// Data files: JSON Lines, or one JSON array.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "common/status.h"
#include "runtime/io/json.h"

namespace lockstep {

struct Record {
  Json object;        // Always an object.
  std::string place;  // "file:line", with the record's number if others share its line.
  int64_t line = 0;   // Where it starts, from 1.
  std::optional<double> share_read;  // Of the file so far, if its size is known.
};

// Visits the records in file order, and stops at the first error. Only one record is in memory at
// a time. Blank lines are skipped, and the file may be saved in any way that TextStream accepts.
// NaN and Infinity, which are not JSON, are read as null.
absl::Status for_each_record(const std::filesystem::path& path,
                             const std::function<absl::Status(const Record&)>& visit,
                             int64_t most_records = INT64_MAX);

}  // namespace lockstep

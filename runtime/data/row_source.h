// Where the rows of a data set are kept, and one way to read them whatever the format.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "common/status.h"
#include "runtime/io/records.h"

namespace lockstep {

struct RowSource {
  std::string name;  // For messages: a file's path, or a data set's name and split.
  std::vector<std::filesystem::path> files;
};

inline RowSource source_of_file(const std::filesystem::path& file) {
  return {.name = file.string(), .files = {file}};
}

// Visits the rows in order, in flat memory, and stops at the first error.
absl::Status for_each_row(const RowSource& source,
                          const std::function<absl::Status(const Record&)>& visit,
                          int64_t most_rows = INT64_MAX);

// All but the bytes of its files that decides which rows for_each_row() gives. It holds no path, so
// that a copy of the data finds the same prepared rows.
Json describe_reading(const RowSource& source);

}  // namespace lockstep

// Where the rows of a data set are kept, and one way to read them whatever the format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "common/status.h"
#include "runtime/data/renaming.h"
#include "runtime/io/records.h"

namespace lockstep {

// One of the data sets that a source joins.
struct RowSet {
  size_t file_count = 0;  // It has the next so many of the source's files.
  std::optional<Renaming> renaming;
  int64_t samples = 0;  // If not zero, so many rows are drawn, and rows repeat if there are fewer.
  int64_t most_rows = INT64_MAX;
};

// Sets some rows aside, drawn by the seed. The first row is never among them.
struct Holdout {
  std::string origin;  // The setting, to start a message.
  double size = 0;     // A share if it is below 1, and else a count.
  bool gives_held_rows = false;
};

struct RowSource {
  std::string name;  // For messages: a file's path, or a data set's name and split.
  std::vector<std::filesystem::path> files;
  std::vector<RowSet> sets;  // Without any, all rows of all files are read as they are.
  std::optional<Holdout> holdout;
  int64_t seed = 0;
  std::string text_field = "text";  // A column of this name holds text, and keeps its spelling.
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

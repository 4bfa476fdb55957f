// Data files: JSON Lines, or one JSON array.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "common/status.h"
#include "runtime/io/json.h"

namespace lockstep {

struct Record {
  Json object;        // Always an object.
  std::string place;  // "file:line", with the record's number if others share its line.
  int line = 0;       // Where it starts, from 1.
};

// Visits the records in file order, and stops at the first error. Blank lines are skipped, and the
// file may be saved in any way that read_text_file() accepts.
absl::Status for_each_record(const std::filesystem::path& path,
                             const std::function<absl::Status(const Record&)>& visit);

}  // namespace lockstep

// A file of scalars that TensorBoard reads.
#pragma once

#include <filesystem>

#include "runtime/io/json.h"

namespace lockstep {

class EventFile {
 public:
  // A new file in `folder`. It tells TensorBoard to forget what earlier files there hold for
  // `first_step` and later.
  static absl::StatusOr<EventFile> create(const std::filesystem::path& folder, int64_t first_step);

  // The numbers in a line of metrics.jsonl.
  absl::Status add(const Json& line) const;

 private:
  std::filesystem::path path_;
};

}  // namespace lockstep

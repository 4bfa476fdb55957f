// Whether finished runs gave the same bits, and where they first part if not.
#pragma once

#include <filesystem>
#include <map>
#include <ostream>
#include <span>

#include "runtime/io/json.h"

namespace lockstep {

struct FinishedRun {
  std::string label;
  std::filesystem::path folder;
  Json summary;
  std::map<int64_t, Json> metrics;  // By step.
  // By step and kind. Empty unless the job set tensor_digests.
  std::map<std::pair<int64_t, std::string>, Json> digests;

  static absl::StatusOr<FinishedRun> read(const std::string& label,
                                          const std::filesystem::path& folder);
};

// Prints the losses, their difference, the speeds and the verdict, with each run held against the
// first. Returns a failure that names the first step and tensor if any differ.
absl::Status compare_runs(std::span<const FinishedRun> runs, std::ostream& out);

}  // namespace lockstep

// What a run logged, ours or another trainer's.
#pragma once

#include <filesystem>
#include <map>

#include "runtime/io/json.h"

namespace lockstep {

struct FinishedRun {
  std::string label;
  std::filesystem::path folder;
  Json summary;
  std::map<int64_t, Json> metrics;  // By step.
  // By step and kind. Empty unless the job set tensor_digests.
  std::map<std::pair<int64_t, std::string>, Json> digests;
  // From a trainer_state.json. Each loss is then the mean since the one before.
  bool is_foreign = false;
  // By step and file, a hash of each sample.
  std::map<std::pair<int64_t, std::string>, std::vector<size_t>> samples;

  // `path` is an output_dir, or a trainer_state.json of PaddleNLP or transformers, or its folder.
  static absl::StatusOr<FinishedRun> read(const std::string& label,
                                          const std::filesystem::path& path);

  // Not a number if it was not logged.
  double loss_at(int64_t step) const;
};

// Not a number if `object` has none under `key`.
double number_in(const Json& object, const char* key);

// If one of two runs is foreign, gives the other one's losses as means over the same steps.
absl::Status align_losses(FinishedRun& first, FinishedRun& second);

}  // namespace lockstep

// The files that a saved model takes along, so that transformers can load it: the tokenizer's, the
// model's generation_config.json, and the Python files that either names. None of them is run.
#pragma once

#include <filesystem>
#include <map>
#include <ostream>

#include "runtime/job/job.h"

namespace lockstep {

struct CarriedFiles {
  std::filesystem::path tokenizer;  // A folder or a file. Empty if it could not be had.
  std::map<std::string, std::filesystem::path> by_name;  // The name is the one in the saved model.

  absl::Status copy_to(const std::filesystem::path& folder) const;
};

// Rows of token ids need none of the files, so a hub that fails draws only a warning.
absl::StatusOr<CarriedFiles> find_carried_files(const KeyGroups<ModelKeys, RunKeys>& job,
                                                std::ostream& log);

// Those that were copied to `folder` for a model with this config.json.
CarriedFiles carried_files_in(const std::filesystem::path& folder, const Json& model_config);

// A built-in config has only a model's shape. This adds the rest of the published one, if
// find_carried_files() has fetched it.
Json completed_config(const ModelKeys& job, const Json& model_config);

}  // namespace lockstep

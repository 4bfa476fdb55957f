// Data sets of the Hugging Face hub. huggingface_hub downloads them into its own cache.
#pragma once

#include <filesystem>
#include <string>

#include "common/status.h"
#include "runtime/sources/dataset_splits.h"

namespace lockstep {

struct FetchedSplit {
  std::filesystem::path folder;
  Split split;
};

// Downloads the card and that split alone. If the cache has them, no Python is started.
absl::StatusOr<FetchedSplit> fetch_split(const std::string& name, const SplitRequest& request);

}  // namespace lockstep

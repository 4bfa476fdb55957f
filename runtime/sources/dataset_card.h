// The `configs` at the top of a data set's README.md, which say where its splits are.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "common/status.h"
#include "runtime/sources/dataset_splits.h"

namespace lockstep {

struct CardConfig {
  std::string folder;  // That the patterns are relative to.
  // By split. Without any, the names of the files tell.
  std::map<std::string, std::vector<std::string>> patterns;
};

// The one that `request` names, or the default. The card need not exist, nor have `configs`.
absl::StatusOr<CardConfig> read_card_config(const std::filesystem::path& card,
                                            const SplitRequest& request);

// For data that has no configurations.
absl::Status check_that_no_config_is_named(const SplitRequest& request);

}  // namespace lockstep

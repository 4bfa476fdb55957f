// LLaMA-Factory's dataset_info.json: where each data set is, and what its columns are called.
#pragma once

#include <cstdint>
#include <string>

#include "common/status.h"
#include "runtime/data/renaming.h"
#include "runtime/io/json.h"

namespace lockstep {

struct DatasetEntry {
  std::string file_name;  // A file or a folder, relative to dataset_info.json. Or else:
  std::string hub_name;
  std::string subset;
  std::string split;
  std::string folder;
  int64_t samples = 0;
  bool is_ranking = false;
  Renaming renaming;
};

// `origin` starts messages. With `wants_text`, the rows are documents for pretraining.
absl::StatusOr<DatasetEntry> parse_dataset_entry(const Json& entry, const std::string& origin,
                                                 bool wants_text);

}  // namespace lockstep

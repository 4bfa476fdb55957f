// The settings of a LoRA adapter, from a job's keys or from PEFT's adapter_config.json.
#pragma once

#include <optional>

#include "runtime/job/job.h"

namespace lockstep {

inline constexpr char kAdapterConfigFile[] = "adapter_config.json";
inline constexpr char kAdapterWeightsFile[] = "adapter_model.safetensors";
inline constexpr int64_t kHighestRank = 4096;

struct AdapterSettings {
  int64_t rank = 0;
  double alpha = 0;
  double dropout = 0;
  bool is_rank_stabilized = false;
  // A module's name, an ending of it after a dot, or a regular expression for all of it.
  std::vector<std::string> targets;  // Empty for every linear layer but the head.
  std::vector<std::string> excluded;
  std::vector<int64_t> layers;  // Empty for all.
  bool is_new = true;           // No file gives its first weights.

  double scale() const;
  // All that a plan depends on.
  Json to_json() const;
};

// Empty if the job trains every weight.
absl::StatusOr<std::optional<AdapterSettings>> read_adapter_settings(const ModelKeys& job);
// Refuses a setting that would change the result and that we lack.
absl::StatusOr<AdapterSettings> adapter_settings_in(const JsonDocument& config);

// The file of weights that lora_path names, in a folder or on the hub.
absl::StatusOr<std::filesystem::path> find_adapter_weights(const ModelKeys& job);
absl::StatusOr<std::filesystem::path> adapter_weights_in(const std::filesystem::path& folder);

}  // namespace lockstep

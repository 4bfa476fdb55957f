#include "runtime/job/adapter.h"

#include <cmath>

#include "runtime/io/file.h"
#include "runtime/io/hub_client.h"
#include "runtime/job/model_source.h"
#include "runtime/job/values.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeightFiles[] = {kAdapterWeightsFile, "adapter_model.bin"};

// Any other key must leave its feature off, as PEFT gains new ones with each release.
// clang-format off
constexpr std::string_view kReadOrHarmless[] = {
    "peft_type", "r", "lora_alpha", "lora_dropout", "use_rslora", "target_modules",
    "exclude_modules", "layers_to_transform", "layers_pattern", "init_lora_weights", "task_type",
    "base_model_name_or_path", "revision", "auto_mapping", "inference_mode", "peft_version",
    "fan_in_fan_out", "megatron_core", "qalora_group_size", "runtime_config", "eva_config",
    "ensure_weight_tying"};
// clang-format on

absl::Status refuse_key(const JsonDocument& config, const std::string& key,
                        const std::string& rest) {
  const Json& value = member(config.object, key);
  return refusal(config.place(key), ": ", key, " ", value.is_null() ? "null" : excerpt(value), " ",
                 rest);
}

absl::Status check_plain_lora(const JsonDocument& config) {
  if (member(config.object, "peft_type") != "LORA") {
    return refuse_key(config, "peft_type",
                      "is not LORA.\n  Use a LoRA adapter that PEFT or Lockstep saved.");
  }
  // The other starts, such as PiSSA's, also change the base model as the adapter is loaded.
  const Json& start = member(config.object, "init_lora_weights");
  const bool keeps_base =
      !start.is_string() || start == "gaussian" || start == "eva" || start == "orthogonal";
  for (const auto& [key, value] : config.object.items()) {
    const bool is_off = value.empty() || value == false || value == "none" ||
                        std::ranges::count(kReadOrHarmless, key) != 0;
    if (!is_off || (key == "init_lora_weights" && !keeps_base)) {
      return refuse_key(config, key,
                        "asks for a kind of LoRA that this version lacks.\n  Merge that adapter "
                        "with PEFT, and start from the merged model.");
    }
  }
  return absl::OkStatus();
}

// To PEFT, a text is one regular expression.
std::vector<std::string> names_in(const Json& value) {
  return value.is_string() && value != "all-linear" ? std::vector{value.get<std::string>()}
                                                    : as_module_patterns(value);
}

// Downloads the first of `files` that the hub has.
absl::StatusOr<fs::path> find_adapter(const ModelKeys& job, std::span<const char* const> files) {
  if (std::optional<fs::path> found = find_input(job, job.lora_path)) {
    return is_file(*found) ? found->parent_path() : *found;
  }
  const std::string missing =
      absl::StrCat(job.settings.cite("lora_path"), " was not found. ", describe_search(job));
  if (is_hub_name(job.lora_path)) {
    HubClient hub(job.lora_path);
    for (const char* file : files) {
      const absl::StatusOr<bool> is_there = hub.fetch(file);
      if (!is_there.ok()) {
        return absl::Status(
            is_there.status().code(),
            absl::StrCat(missing, "\n  As a hub name: ", is_there.status().message()));
      }
      if (*is_there) {
        return hub.cache().snapshot();
      }
    }
  }
  return refusal(missing, "\n  Set it to a folder or a hub name that has ", files.front(), ".");
}

}  // namespace

double AdapterSettings::scale() const {
  return alpha / (is_rank_stabilized ? std::sqrt(rank) : static_cast<double>(rank));
}

Json AdapterSettings::to_json() const {
  const auto sorted = [](auto list) {
    std::ranges::sort(list);
    return list;
  };
  return {{"r", rank},
          {"lora_alpha", alpha},
          {"lora_dropout", dropout},
          {"use_rslora", is_rank_stabilized},
          {"target_modules", sorted(targets)},
          {"exclude_modules", sorted(excluded)},
          {"layers_to_transform", sorted(layers)},
          {"init_lora_weights", is_new}};
}

absl::StatusOr<AdapterSettings> adapter_settings_in(const JsonDocument& config) {
  RETURN_IF_ERROR(check_plain_lora(config));
  const auto given = [&](const char* key, const Json& fallback) {
    return member(config.object, key).is_null() ? fallback : config.object[key];
  };
  AdapterSettings settings = {.rank = as_integer(given("r", 8)).value_or(0),
                              .alpha = as_number(given("lora_alpha", 8)).value_or(0),
                              .dropout = as_number(given("lora_dropout", 0)).value_or(-1),
                              .is_rank_stabilized = as_boolean(given("use_rslora", false)) == true,
                              .targets = names_in(given("target_modules", nullptr)),
                              .excluded = names_in(given("exclude_modules", nullptr)),
                              .is_new = false};
  if (settings.rank < 1 || settings.rank > kHighestRank) {
    return refuse_key(config, "r",
                      absl::StrCat("cannot be used.\n  A rank is from 1 to ", kHighestRank, "."));
  }
  if (settings.alpha <= 0) {
    return refuse_key(config, "lora_alpha", "cannot be used.\n  Set it to a positive number.");
  }
  if (settings.dropout < 0 || settings.dropout >= 1) {
    return refuse_key(config, "lora_dropout",
                      "cannot be used.\n  Set it to a number from 0 to below 1.");
  }
  for (const Json& layer : given("layers_to_transform", nullptr)) {
    if (!layer.is_number_unsigned()) {
      return refuse_key(config, "layers_to_transform", "cannot be used.\n  List layers from 0.");
    }
    settings.layers.push_back(layer);
  }
  return settings;
}

absl::StatusOr<std::optional<AdapterSettings>> read_adapter_settings(const ModelKeys& job) {
  if (!job.lora) {
    return std::nullopt;
  }
  if (job.lora_path.empty()) {
    return AdapterSettings{
        .rank = job.lora_rank,
        .alpha = job.lora_alpha > 0 ? job.lora_alpha : 2 * static_cast<double>(job.lora_rank),
        .dropout = job.lora_dropout,
        .is_rank_stabilized = job.rslora,
        .targets = job.lora_target_modules};
  }
  constexpr const char* kConfig[] = {kAdapterConfigFile};
  ASSIGN_OR_RETURN(const fs::path folder, find_adapter(job, kConfig));
  if (!is_file(folder / kAdapterConfigFile)) {
    return refusal(job.settings.cite("lora_path"), " has no ", kAdapterConfigFile,
                   ".\n  Set it to an adapter that PEFT or Lockstep saved.");
  }
  ASSIGN_OR_RETURN(const JsonDocument config, read_json_document(folder / kAdapterConfigFile));
  return adapter_settings_in(config);
}

absl::StatusOr<fs::path> adapter_weights_in(const fs::path& folder) {
  for (const char* file : kWeightFiles) {
    if (is_file(folder / file)) {
      return folder / file;
    }
  }
  return refusal(folder.string(), ": has no ", kAdapterWeightsFile,
                 ".\n  Use the whole folder that PEFT or Lockstep saved.");
}

absl::StatusOr<fs::path> find_adapter_weights(const ModelKeys& job) {
  ASSIGN_OR_RETURN(const fs::path folder, find_adapter(job, kWeightFiles));
  return adapter_weights_in(folder);
}

}  // namespace lockstep

#include "runtime/job/lora_keys.h"

#include "runtime/job/values.h"

namespace lockstep {
namespace {

// They only tune or name what another key turns on.
constexpr std::string_view kHarmless[] = {"loraplus_lr_embedding", "pissa_iter", "use_quick_lora",
                                          "model_adapter_name", "ref_adapter_name"};

bool is_unset(const Json& value) {
  return value.empty() || std::ranges::count(std::array{"", "none", "None"}, value) != 0;
}

bool has_starting_adapter(const Settings& settings) {
  return settings.has("lora_path") && !is_unset(settings.by_key.at("lora_path").value);
}

}  // namespace

bool asks_for_lora(const Settings& settings) {
  return settings.has("lora") ? as_boolean(settings.by_key.at("lora").value) == true
                              : has_starting_adapter(settings);
}

absl::Status check_lora_variant(const std::string& key, const Settings& settings) {
  const Json& value = settings.by_key.at(key).value;
  const bool is_ratio = key == "lora_plus_scale" || key == "loraplus_lr_ratio";
  const bool is_off = is_ratio ? as_number(value) == 1 : as_boolean(value) == false;
  if (is_off || is_unset(value) || std::ranges::count(kHarmless, key) != 0 ||
      (key == "lora_task_type" && value == "CAUSAL_LM")) {
    return absl::OkStatus();
  }
  return refusal(settings.cite(key),
                 " asks for a kind of LoRA that this version lacks.\n  Remove the key. LoRA has "
                 "lora_rank, lora_alpha, lora_dropout, rslora, lora_target_modules and lora_path.");
}

absl::Status settle_lora(Job& job) {
  job.lora = asks_for_lora(job.settings);
  if (!has_starting_adapter(job.settings)) {
    job.lora_path.clear();
  } else if (!job.lora) {
    return refusal(job.settings.cite("lora_path"), " starts from an adapter, but ",
                   job.settings.cite("lora"),
                   " turns LoRA off.\n  Turn it on, or train the model that `lockstep merge` makes "
                   "of the adapter.");
  }
  return absl::OkStatus();
}

}  // namespace lockstep

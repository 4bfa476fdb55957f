#include "runtime/weights/adapter_files.h"

#include <cmath>
#include <set>

#include "runtime/job/model_source.h"

namespace lockstep {
namespace {

std::string last_part_of(const std::string& module) { return module.substr(module.rfind('.') + 1); }

// Their last parts, as other tools expect, unless those would match further layers too.
std::set<std::string> target_names(const Program& program) {
  std::set<std::string> modules;
  std::set<std::string> endings;
  for (const auto& [name, shape] : program.weights) {
    if (name.ends_with(kDownEnding)) {
      const std::string module = name.substr(0, name.size() - kDownEnding.size());
      modules.insert(module);
      endings.insert(last_part_of(module));
    }
  }
  for (const auto& [name, shape] : program.frozen_weights) {
    const std::string module = name.substr(0, name.rfind('.'));
    if (endings.contains(last_part_of(module)) && !modules.contains(module)) {
      return modules;
    }
  }
  const auto is_number = [](const std::string& text) { return std::isdigit(text.front()) != 0; };
  return std::ranges::any_of(endings, is_number) ? modules : endings;
}

// Null if no folder has its weights for good.
Json name_of_base(const Program& program) {
  const ModelKeys job = program.job;
  if (!job.continue_training || program.model_config.contains(kDescriptionKey)) {
    return nullptr;
  }
  const std::optional<std::filesystem::path> folder = find_input(job, job.model_name_or_path);
  std::error_code ignored;
  return folder ? std::filesystem::canonical(*folder, ignored).string() : job.model_name_or_path;
}

}  // namespace

StoredTensors adapter_tensors(const Program& program) {
  StoredTensors tensors(program, program.weights);
  tensors.add_prefix(std::string(kAdapterPrefix));
  return tensors;
}

std::string adapter_config_text(const Program& program) {
  const ModelKeys job = program.job;
  const AdapterSettings& adapter = *program.adapter;
  const bool is_whole = adapter.alpha == std::floor(adapter.alpha) && adapter.alpha < 0x1p53;
  const Json config = {
      {"peft_type", "LORA"},
      {"task_type", program.model_config.value("model_type", Json()) == kOwnModuleType
                        ? Json()
                        : Json("CAUSAL_LM")},
      {"base_model_name_or_path", name_of_base(program)},
      {"revision", job.model_revision.empty() ? Json() : Json(job.model_revision)},
      {"r", adapter.rank},
      {"lora_alpha", is_whole ? Json(static_cast<int64_t>(adapter.alpha)) : Json(adapter.alpha)},
      {"lora_dropout", adapter.dropout},
      {"use_rslora", adapter.is_rank_stabilized},
      {"target_modules", target_names(program)},
      {"fan_in_fan_out", !program.transposed_tensors.empty()},
      {"bias", "none"},
      {"inference_mode", true}};
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace lockstep

#include "runtime/job/model_source.h"

#include "runtime/io/file.h"
#include "runtime/job/adapter.h"
#include "runtime/job/key_table.h"
#include "runtime/job/known_models.h"
#include "runtime/job/model_family.h"
#include "runtime/job/values.h"

namespace lockstep {
namespace {

// A program's own model takes a dropout key if its config.json has it.
std::vector<std::string> dropout_names(const Json& config, const std::string& key) {
  const ModelFamily* family = find_model_family(config);
  if (config.contains(kDescriptionKey)) {
    return {};
  }
  if (family == nullptr) {
    return config.contains(key) ? std::vector{key} : std::vector<std::string>();
  }
  const auto found = family->dropout_names.find(key);
  return found != family->dropout_names.end() ? found->second : std::vector<std::string>();
}

absl::Status override_dropout(const ModelKeys& job, Json& config) {
  const std::pair<const char*, double> rates[] = {
      {"hidden_dropout_prob", job.hidden_dropout_prob},
      {"attention_probs_dropout_prob", job.attention_probs_dropout_prob}};
  for (const auto& [key, rate] : rates) {
    if (rate < 0) {
      continue;
    }
    const std::vector<std::string> names = dropout_names(config, key);
    if (names.empty() && rate > 0) {
      return refusal(job.settings.cite(key),
                     " asks for dropout, which this model does not have.\n  Set it to 0.");
    }
    // Released plans and checkpoints of Llama jobs that set it to 0 have a config without it.
    for (const std::string& name : names) {
      if (rate > 0 || name != "attention_dropout" || config.contains(name)) {
        config[name] = rate;
      }
    }
  }
  return absl::OkStatus();
}

// Lists such as layer_types are cut or repeated.
void resize_layer_lists(Json& config, const Json& layers, int64_t size) {
  constexpr int64_t kLongest = 1 << 16;
  for (const auto& [key, list] : config.items()) {
    if (key.find("layer") != std::string::npos && list.is_array() && !list.empty() &&
        layers == list.size()) {
      const Json pattern = std::exchange(list, Json::array());
      for (int64_t layer = 0; layer < std::min(size, kLongest); ++layer) {
        list.push_back(pattern[layer % pattern.size()]);
      }
    }
  }
}

absl::Status override_shape(const ModelKeys& job, JsonDocument& config) {
  const std::pair<const char*, int64_t> shape[] = {{"num_hidden_layers", job.num_hidden_layers},
                                                   {"hidden_size", job.hidden_size},
                                                   {"intermediate_size", job.intermediate_size},
                                                   {"num_attention_heads", job.num_attention_heads},
                                                   {"num_key_value_heads", job.num_key_value_heads},
                                                   {"vocab_size", job.vocab_size}};
  const ModelFamily* family = find_model_family(config.object);
  if (family != nullptr && !family->can_share_key_value_heads && job.num_key_value_heads != 0 &&
      job.num_key_value_heads != job.num_attention_heads) {
    return refusal(job.settings.cite("num_key_value_heads"), " cannot be used: ", family->name,
                   " has a KV head for each head.\n  Remove the key.");
  }

  std::string overrides;
  const bool has_own_names = family != nullptr && family->shape_name != nullptr;
  for (const auto& [key, size] : shape) {
    const char* name = has_own_names ? family->shape_name(config.object, key) : key;
    if (size == 0 || config.object.value(name, Json()) == size) {
      continue;
    }
    if (config.object.contains(kDescriptionKey)) {
      return refusal(job.settings.cite(key),
                     " cannot change a module that was imported from Python.\n  Change the module "
                     "itself. The planner sets this key too, so give the layout by hand.");
    }
    if (!takes_shape_key(config, key)) {
      return refusal(
          job.settings.cite(key), " would change nothing, as ", config.name, " has no `", name,
          "`.\n  Add it there, and let the model read it. The planner sets num_hidden_layers too.");
    }
    if (job.continue_training) {
      return refusal(job.settings.cite(key),
                     " changes the model's shape, so its weights would not fit.\n"
                     "  Remove the key, or set continue_training to false.");
    }
    if (key == std::string_view("num_hidden_layers")) {
      resize_layer_lists(config.object, Json(member(config.object, name)), size);
    }
    config.object[name] = size;
    config.lines.erase(name);
    absl::StrAppend(&overrides, overrides.empty() ? "" : ", ", job.settings.cite(key));
  }
  if (!overrides.empty()) {
    config.name = absl::StrCat("(after ", overrides, ") ", config.name);
  }
  if (job.settings.has("initializer_range")) {
    config.object["initializer_range"] = job.initializer_range;
  }
  return absl::OkStatus();
}

absl::Status override_flags(const GivenKeys& job, JsonDocument& config) {
  for (const ConfigFlag& flag : kConfigFlags) {
    if (!job.settings.has(flag.name)) {
      continue;
    }
    if (!takes_shape_key(config, flag.name)) {
      return refusal(job.settings.cite(flag.name), " would change nothing, as ", config.name,
                     " has no such key.\n  Add it there, and let the model read it.");
    }
    config.object[flag.name] = as_boolean(job.settings.by_key.at(flag.name).value) == true;
    config.lines.erase(flag.name);
  }
  return absl::OkStatus();
}

absl::StatusOr<JsonDocument> read_given_config(const ModelKeys& job) {
  const std::string known = known_model_config(job.model_name_or_path);
  if (!known.empty() && !find_input(job, job.model_name_or_path)) {
    return parse_json_document(known, job.model_name_or_path + " (built in)");
  }
  ASSIGN_OR_RETURN(const std::filesystem::path folder, find_model(job, ModelPart::kConfig));
  if (!is_file(folder / "config.json") && is_file(folder / kAdapterConfigFile)) {
    return refusal(job.settings.cite("model_name_or_path"),
                   " is an adapter, and not a whole model.\n  Give it as lora_path, beside its "
                   "base model, or use `lockstep merge`.");
  }
  return read_json_document(folder / "config.json");
}

}  // namespace

std::string revision_of(const ModelKeys& job, const std::string& name) {
  return name == job.model_name_or_path && !job.model_revision.empty() ? job.model_revision
                                                                       : "main";
}

absl::StatusOr<std::filesystem::path> find_model(const ModelKeys& job, ModelPart part) {
  const bool has_own = part == ModelPart::kTokenizer && !job.tokenizer_name_or_path.empty();
  const std::string& name = has_own ? job.tokenizer_name_or_path : job.model_name_or_path;
  if (std::optional<std::filesystem::path> found = find_input(job, name)) {
    return *std::move(found);
  }
  const std::string missing =
      absl::StrCat(job.settings.cite(has_own ? "tokenizer_name_or_path" : "model_name_or_path"),
                   " was not found. ", describe_search(job));
  if (!is_hub_name(name)) {
    return refusal(missing, "\n  Set it to a Hugging Face folder, or to a hub name.");
  }
  absl::StatusOr<std::filesystem::path> fetched =
      fetch_from_hub(name, part, revision_of(job, name));
  if (!fetched.ok()) {
    return absl::Status(fetched.status().code(),
                        absl::StrCat(missing, "\n  As a hub name: ", fetched.status().message()));
  }
  return fetched;
}

bool takes_shape_key(const JsonDocument& config, const std::string& key) {
  return !config.object.contains(kDescriptionKey) &&
         (find_model_family(config.object) != nullptr || config.object.contains(key));
}

bool asks_for_tied_head(const Json& config) {
  const ModelFamily* family = find_model_family(config);
  return as_boolean(member(config, "tie_word_embeddings"))
      .value_or(family != nullptr && family->ties_head_by_default);
}

absl::StatusOr<JsonDocument> read_model_config(const ModelKeys& job) {
  ASSIGN_OR_RETURN(JsonDocument config, read_given_config(job));
  RETURN_IF_ERROR(override_shape(job, config));
  RETURN_IF_ERROR(override_flags(job, config));
  RETURN_IF_ERROR(override_dropout(job, config.object));
  return config;
}

}  // namespace lockstep

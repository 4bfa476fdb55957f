#include "runtime/job/model_source.h"

#include "runtime/job/key_table.h"
#include "runtime/job/known_models.h"
#include "runtime/job/values.h"

namespace lockstep {
namespace {

// A model takes these keys if its config.json has them, or GPT-2's names for them.
absl::Status override_dropout(const Job& job, Json& config) {
  const std::tuple<const char*, std::vector<const char*>, double> rates[] = {
      {"hidden_dropout_prob", {"embd_pdrop", "resid_pdrop"}, job.hidden_dropout_prob},
      {"attention_probs_dropout_prob", {"attn_pdrop"}, job.attention_probs_dropout_prob}};
  const Json type = member(config, "model_type");
  for (const auto& [key, gpt2_names, rate] : rates) {
    if (rate >= 0 && type == "gpt2") {
      for (const char* name : gpt2_names) {
        config[name] = rate;
      }
    } else if (rate >= 0 && config.contains(key) && type != "llama" && type != "chatglm") {
      config[key] = rate;
    } else if (rate > 0) {
      return refusal(job.settings.cite(key),
                     " asks for dropout, which this model does not have.\n  Set it to 0.");
    }
  }
  return absl::OkStatus();
}

absl::Status override_shape(const Job& job, JsonDocument& config) {
  // The job's key, ChatGLM2's and GPT-2's names for it, and its value.
  const std::tuple<const char*, const char*, const char*, int64_t> shape[] = {
      {"num_hidden_layers", "num_layers", "n_layer", job.num_hidden_layers},
      {"hidden_size", "hidden_size", "n_embd", job.hidden_size},
      {"intermediate_size", "ffn_hidden_size", "n_inner", job.intermediate_size},
      {"num_attention_heads", "num_attention_heads", "n_head", job.num_attention_heads},
      {"num_key_value_heads", "multi_query_group_num", "n_head", job.num_key_value_heads},
      {"vocab_size", "padded_vocab_size", "vocab_size", job.vocab_size}};
  const Json type = member(config.object, "model_type");
  if (type == "gpt2" && job.num_key_value_heads != 0 &&
      job.num_key_value_heads != job.num_attention_heads) {
    return refusal(job.settings.cite("num_key_value_heads"),
                   " cannot be used: GPT-2 has a KV head for each head.\n  Remove the key.");
  }

  std::string overrides;
  for (const auto& [key, chatglm_name, gpt2_name, size] : shape) {
    const char* other_name = type == "gpt2" ? gpt2_key(config.object, gpt2_name) : key;
    const char* name = type == "chatglm" ? chatglm_name : other_name;
    if (size == 0 || config.object.value(name, Json()) == size) {
      continue;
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

absl::Status override_flags(const Job& job, JsonDocument& config) {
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

absl::StatusOr<JsonDocument> read_given_config(const Job& job) {
  const std::string known = known_model_config(job.model_name_or_path);
  if (!known.empty() && !find_input(job, job.model_name_or_path)) {
    return parse_json_document(known, job.model_name_or_path + " (built in)");
  }
  ASSIGN_OR_RETURN(const std::filesystem::path folder, find_model(job, ModelPart::kConfig));
  return read_json_document(folder / "config.json");
}

}  // namespace

std::string revision_of(const Job& job, const std::string& name) {
  return name == job.model_name_or_path && !job.model_revision.empty() ? job.model_revision
                                                                       : "main";
}

absl::StatusOr<std::filesystem::path> find_model(const Job& job, ModelPart part) {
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
  const Json type = member(config.object, "model_type");
  return type == "llama" || type == "chatglm" || type == "gpt2" || config.object.contains(key);
}

bool asks_for_tied_head(const Json& config) {
  return as_boolean(member(config, "tie_word_embeddings"))
      .value_or(member(config, "model_type") == "gpt2");
}

const char* gpt2_key(const Json& config, const char* key) {
  constexpr std::pair<std::string_view, const char*> kCommonNames[] = {
      {"n_layer", "num_hidden_layers"},
      {"n_embd", "hidden_size"},
      {"n_head", "num_attention_heads"},
      {"n_positions", "max_position_embeddings"}};
  for (const auto& [own, common] : kCommonNames) {
    if (own == key && !member(config, common).is_null()) {
      return common;
    }
  }
  return key;
}

absl::StatusOr<JsonDocument> read_model_config(const Job& job) {
  ASSIGN_OR_RETURN(JsonDocument config, read_given_config(job));
  RETURN_IF_ERROR(override_shape(job, config));
  RETURN_IF_ERROR(override_flags(job, config));
  RETURN_IF_ERROR(override_dropout(job, config.object));
  return config;
}

}  // namespace lockstep

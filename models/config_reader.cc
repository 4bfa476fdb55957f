#include "models/config_reader.h"

#include <cmath>

#include "absl/strings/str_join.h"

#include "runtime/job/model_source.h"
#include "runtime/job/values.h"

namespace lockstep {
namespace {

// What transformers keeps in a config.json that has no part in a language model's loss.
// clang-format off
constexpr std::string_view kHarmlessKeys[] = {
    // Descriptions, and how it runs and what it returns there.
    "model_type", "architectures", "name_or_path", "tokenizer_class", "transformers.js_config",
    "attn_implementation", "chunk_size_feed_forward", "gradient_checkpointing", "use_cache",
    "output_attentions", "output_hidden_states", "output_past", "return_dict", "torchscript",
    "use_bfloat16", "tf_legacy_loss", "is_decoder", "tie_encoder_decoder",
    // Other heads.
    "id2label", "label2id", "num_labels", "problem_type", "finetuning_task", "classifier_dropout",
    // Generation.
    "task_specific_params", "max_length", "min_length", "do_sample", "early_stopping", "num_beams",
    "num_beam_groups", "diversity_penalty", "temperature", "top_k", "top_p", "typical_p",
    "repetition_penalty", "length_penalty", "no_repeat_ngram_size", "encoder_no_repeat_ngram_size",
    "bad_words_ids", "num_return_sequences", "output_scores", "return_dict_in_generate",
    "remove_invalid_values", "exponential_decay_length_penalty", "suppress_tokens",
    "begin_suppress_tokens", "prefix"};
// clang-format on

bool is_always_harmless(const std::string& key) {
  return std::ranges::count(kHarmlessKeys, key) != 0 || is_about_saving(key) ||
         key.ends_with("_token_id");
}

}  // namespace

Json ConfigReader::find(const std::string& key) const {
  asked_.insert(key);
  const Json::json_pointer pointer("/" + key);
  return document_.object.contains(pointer) ? document_.object[pointer] : Json();
}

int64_t ConfigReader::size(const std::string& key, std::optional<int64_t> fallback) {
  constexpr int64_t kLargestSize = int64_t{1} << 24;
  const std::optional<int64_t> value = find(key).is_null() ? fallback : as_integer(find(key));
  if (!value || *value < 1 || *value > kLargestSize) {
    refuse(key, "cannot be used",
           absl::StrCat("Set it to a whole number from 1 to ", kLargestSize));
    return 1;
  }
  return *value;
}

double ConfigReader::positive_number(const std::string& key, std::optional<double> fallback) {
  const std::optional<double> value = find(key).is_null() ? fallback : as_number(find(key));
  if (!value || *value <= 0) {
    refuse(key, "cannot be used", "Set it to a positive number");
    return 1;
  }
  return *value;
}

bool ConfigReader::flag(const std::string& key, bool fallback) {
  const std::optional<bool> value = find(key).is_null() ? fallback : as_boolean(find(key));
  if (!value) {
    refuse(key, "cannot be used", "Set it to true or false");
  }
  return value.value_or(fallback);
}

void ConfigReader::require_absent_or(const std::string& key, const Json& supported) {
  if (!find(key).is_null() && find(key) != supported) {
    refuse(key, "would change the result, and this version lacks it",
           absl::StrCat("Use a model where it is ", excerpt(supported)));
  }
}

void ConfigReader::refuse(const std::string& key, const std::string& problem,
                          const std::string& fix) {
  const Json value = find(key);
  status_.Update(refusal(document_.place(key.substr(0, key.find('/'))), ": ", key, " ",
                         value.is_null() ? "is missing" : excerpt(value) + " " + problem, ".\n  ",
                         fix, "."));
}

double ConfigReader::probability(const std::string& key, double fallback) {
  const Json value = find(key);
  if (value.is_number() && value >= 0 && value < 1) {
    return value.get<double>();
  }
  if (!value.is_null()) {
    refuse(key, "is not a probability", "Give a number from 0 to below 1");
  }
  return fallback;
}

int64_t ConfigReader::layer_count(const std::string& key) {
  constexpr int64_t kMostLayers = 1024;
  const int64_t layers = size(key);
  if (layers > kMostLayers) {
    refuse(key, "is too many", absl::StrCat("Use at most ", kMostLayers));
  }
  return layers;
}

void ConfigReader::require_groups(const std::string& key, int64_t groups, int64_t heads) {
  if (heads % groups != 0) {
    refuse(key, absl::StrCat("does not divide the ", heads, " attention heads"),
           "Choose a divisor");
  }
}

void ConfigReader::require_plain_decoder() {
  require_absent_or("is_causal", true);
  for (const char* key : {"is_encoder_decoder", "add_cross_attention"}) {
    require_absent_or(key, false);
  }
  for (const char* key : {"per_layer_config", "pruned_heads"}) {
    require_absent_or(key, Json::object());
  }
  require_absent_or("quantization_config", nullptr);
  if (const Json file = find("transformers_weights");
      !file.is_null() && file != "model.safetensors" && file != "model.safetensors.index.json") {
    refuse("transformers_weights", "names another file of weights than the one that is read",
           "Call that file model.safetensors, and remove the key");
  }
}

void ConfigReader::note(const std::string& key, const std::string& text) {
  notes_.push_back(
      absl::StrCat(document_.place(key), ": ", key, " ", excerpt(find(key)), " ", text));
}

std::vector<std::string> ConfigReader::notes(std::initializer_list<const char*> harmless) const {
  std::vector<std::string> unread;
  const auto look_at = [&](const std::string& key, const Json& value) {
    if (!value.is_null() && !asked_.contains(key) && std::ranges::count(harmless, key) == 0) {
      unread.push_back(excerpt(key));
    }
  };
  for (const auto& [key, value] : document_.object.items()) {
    if (is_always_harmless(key)) {
      continue;
    }
    look_at(key, value);
    if (value.is_object() && asked_.contains(key)) {
      for (const auto& [inner, inner_value] : value.items()) {
        look_at(absl::StrCat(key, "/", inner), inner_value);
      }
    }
  }
  std::vector<std::string> lines = notes_;
  if (!unread.empty()) {
    lines.push_back(absl::StrCat(document_.name, ": these keys are not known, and are not used: ",
                                 absl::StrJoin(unread, ", "),
                                 ". Check that they leave the model as it is."));
  }
  return lines;
}

std::vector<float> plain_rotary_frequencies(double base, int64_t features) {
  std::vector<float> frequencies(features / 2);
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    // Rounded where transformers rounds: a late position magnifies a frequency's last bit.
    const float exponent = static_cast<float>(2 * pair) / static_cast<float>(features);
    frequencies[pair] = 1 / static_cast<float>(std::pow(base, double{exponent}));
  }
  return frequencies;
}

}  // namespace lockstep

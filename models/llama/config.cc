#include "models/llama/config.h"

#include <cmath>
#include <numbers>

#include "common/numerics.h"
#include "models/config_reader.h"
#include "runtime/job/values.h"

namespace lockstep::llama {
namespace {

// As in transformers, the key beside the scaling wins over the one in it.
double read_original_length(ConfigReader& reader, const std::string& scaling) {
  const std::string key = "original_max_position_embeddings";
  const std::string inner = absl::StrCat(scaling, "/", key);
  const bool has_inner = !reader.find(inner).is_null();
  return reader.positive_number(has_inner && reader.find(key).is_null() ? inner : key);
}

// Long waves are slowed by the factor, short ones are kept, and those between are blended.
void scale_like_llama3(ConfigReader& reader, const std::string& scaling,
                       std::vector<float>& frequencies) {
  const double factor = reader.positive_number(scaling + "/factor");
  const double low = reader.positive_number(scaling + "/low_freq_factor");
  const double high = reader.positive_number(scaling + "/high_freq_factor");
  const double length = read_original_length(reader, scaling);
  if (high <= low) {
    reader.refuse(scaling + "/high_freq_factor", "is not above low_freq_factor", "Raise it");
    return;
  }
  for (float& frequency : frequencies) {
    const double wavelength = 2 * std::numbers::pi / frequency;
    const double kept = std::clamp((length / wavelength - low) / (high - low), 0.0, 1.0);
    frequency = static_cast<float>(kept * frequency + (1 - kept) * frequency / factor);
  }
}

std::vector<float> read_frequencies(ConfigReader& reader, int64_t head_size) {
  const std::string scaling =
      reader.find("rope_scaling").empty() ? "rope_parameters" : "rope_scaling";
  if (!reader.find(scaling).is_null() && !reader.find(scaling).is_object()) {
    reader.refuse(scaling, "cannot be used", "Make it a JSON object");
  }
  reader.require_absent_or(scaling + "/partial_rotary_factor", 1);
  const double theta =
      reader.positive_number(scaling + "/rope_theta", reader.positive_number("rope_theta", 10000));
  std::vector<float> frequencies = plain_rotary_frequencies(theta, head_size);
  const bool has_old_name = !reader.find(scaling + "/type").is_null();
  const std::string type_key =
      scaling +
      (has_old_name && reader.find(scaling + "/rope_type").is_null() ? "/type" : "/rope_type");
  const Json type = reader.find(type_key);
  if (type == "linear") {
    const auto factor = static_cast<float>(reader.positive_number(scaling + "/factor"));
    std::ranges::for_each(frequencies, [&](float& frequency) { frequency /= factor; });
  } else if (type == "llama3") {
    scale_like_llama3(reader, scaling, frequencies);
  } else if (type != "default" &&
             (!type.is_null() || !reader.find(scaling + "/factor").is_null())) {
    reader.refuse(type_key, "is a scaling that this version lacks",
                  R"(Use a model with "default", "linear" or "llama3")");
  }
  return frequencies;
}

void read_heads(ConfigReader& reader, Config& config) {
  config.heads.query = reader.size("num_attention_heads");
  config.heads.key_value = reader.size("num_key_value_heads", config.heads.query);
  reader.require_groups("num_key_value_heads", config.heads.key_value, config.heads.query);
  const bool is_given = !reader.find("head_dim").is_null();
  config.head_size = is_given ? reader.size("head_dim") : config.hidden_size / config.heads.query;
  if (config.head_size % 2 != 0 || config.head_size < 2 || config.head_size > kMaxHeadSize) {
    reader.refuse(is_given ? "head_dim" : "hidden_size",
                  absl::StrCat("gives heads of ", config.head_size, " features"),
                  absl::StrCat("Heads must have an even size from 2 to ", kMaxHeadSize));
    config.head_size = 2;
  }
}

// A negative id counts from the end, as in nn.Embedding.
std::optional<int64_t> read_padding_row(ConfigReader& reader, int64_t vocabulary) {
  const Json given = reader.find("pad_token_id");
  const std::optional<int64_t> id = as_integer(given);
  if (id && *id >= -vocabulary && *id < vocabulary) {
    return *id < 0 ? *id + vocabulary : *id;
  }
  if (!given.is_null()) {
    reader.note("pad_token_id", absl::StrCat("is none of the model's ", vocabulary,
                                             " tokens, and is not used. transformers refuses it."));
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> Config::redundant_tensors() const {
  std::vector<std::string> endings = {"rotary_emb.inv_freq"};
  if (is_head_tied) {
    endings.emplace_back("lm_head.weight");
  }
  return endings;
}

absl::StatusOr<Config> read_config(const JsonDocument& document) {
  ConfigReader reader(document);
  reader.require_absent_or("model_type", "llama");
  reader.require_absent_or("hidden_act", "silu");
  reader.require_absent_or("attention_bias", false);
  reader.require_absent_or("mlp_bias", false);
  reader.require_absent_or("attention_dropout", 0);
  reader.require_absent_or("partial_rotary_factor", 1);
  reader.require_absent_or("alibi", false);
  reader.require_absent_or("rope_scaling_type", nullptr);
  reader.require_absent_or("rope_interleaved", false);
  reader.require_plain_decoder();
  Config config = {.layers = reader.layer_count("num_hidden_layers"),
                   .hidden_size = reader.size("hidden_size"),
                   .intermediate_size = reader.size("intermediate_size"),
                   .vocabulary = reader.size("vocab_size"),
                   .norm_epsilon = reader.positive_number("rms_norm_eps", 1e-6),
                   .initializer_range = reader.positive_number("initializer_range", 0.02),
                   .is_head_tied = reader.flag("tie_word_embeddings", false)};
  read_heads(reader, config);
  config.rotary_frequencies = read_frequencies(reader, config.head_size);
  config.padding_row = read_padding_row(reader, config.vocabulary);
  config.notes = reader.notes(
      {"max_position_embeddings", "max_sequence_length", "pretraining_tp", "is_llama_config"});
  RETURN_IF_ERROR(reader.status());
  return config;
}

}  // namespace lockstep::llama

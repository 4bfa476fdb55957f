#include "models/llama/config.h"

#include "common/numerics.h"
#include "models/llama/families.h"
#include "runtime/job/values.h"

namespace lockstep::llama {
namespace {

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

void read_plain_llama(ConfigReader& reader, Config& config) {
  reader.require_absent_or("model_type", "llama");
  reader.require_absent_or("hidden_act", "silu");
  reader.require_absent_or("attention_bias", false);
  reader.require_absent_or("mlp_bias", false);
  reader.require_absent_or("attention_dropout", 0);
  config.variant.rotary = read_whole_rotary(reader, config.head_size, /*may_have_gain=*/false);
}

absl::StatusOr<Config> read_as(const Family& family, JsonDocument document) {
  // A null is not absent: it turns a window or a cap off.
  const Json defaults = Json::parse(family.defaults);
  document.object.insert(defaults.begin(), defaults.end());
  ConfigReader reader(document);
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
  family.read(reader, config);
  config.variant.attention_dropout = reader.probability("attention_dropout", 0);
  config.rotary_frequencies = config.variant.rotary.frequencies;
  config.padding_row = read_padding_row(reader, config.vocabulary);
  config.notes =
      reader.notes({"max_position_embeddings", "original_max_position_embeddings",
                    "max_sequence_length", "pretraining_tp", "is_llama_config", "auto_map"});
  RETURN_IF_ERROR(reader.status());
  return config;
}

}  // namespace

std::vector<std::string> Config::redundant_tensors() const {
  std::vector<std::string> endings = {"rotary_emb.inv_freq"};
  if (is_head_tied) {
    endings.emplace_back("lm_head.weight");
  }
  return endings;
}

absl::StatusOr<Config> read_family_config(const JsonDocument& document) {
  for (const Family& family : families()) {
    if (member(document.object, "model_type") == family.model_type) {
      return read_as(family, document);
    }
  }
  return read_config(document);
}

absl::StatusOr<Config> read_config(const JsonDocument& document) {
  return read_as({"llama", families().front().defaults, read_plain_llama}, document);
}

}  // namespace lockstep::llama

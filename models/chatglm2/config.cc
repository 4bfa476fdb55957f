#include "models/chatglm2/config.h"

#include "absl/strings/ascii.h"

#include "common/numerics.h"
#include "models/config_reader.h"

namespace lockstep::chatglm2 {
namespace {

// ChatGLM2-32k's code divides the positions by rope_ratio, and ChatGLM3's multiplies the base by
// it. Their files differ only in the name that they were saved from.
std::vector<float> read_frequencies(ConfigReader& reader, int64_t features) {
  constexpr char kMeaning[] = "rope_ratio_scales";
  const double ratio = reader.positive_number("rope_ratio", 1);
  Json meaning = reader.find(kMeaning);
  if (meaning.is_null()) {
    const std::string origin = absl::AsciiStrToLower(reader.find("_name_or_path").dump());
    meaning = origin.find("chatglm2") != std::string::npos ? "positions" : "base";
    if (ratio != 1) {
      reader.note(
          "rope_ratio",
          meaning == "base"
              ? R"(multiplies the base, as in ChatGLM3. For ChatGLM2-32k, add "rope_ratio_scales": "positions".)"
              : R"(divides the positions, as in ChatGLM2-32k. For ChatGLM3, add "rope_ratio_scales": "base".)");
    }
  } else if (meaning != "base" && meaning != "positions") {
    reader.refuse(kMeaning, "cannot be used", R"(Set it to "base" or "positions")");
  }
  std::vector<float> frequencies =
      plain_rotary_frequencies(meaning == "base" ? 10000 * ratio : 10000, features);
  for (float& frequency : frequencies) {
    frequency /= meaning == "base" ? 1 : static_cast<float>(ratio);
  }
  return frequencies;
}

}  // namespace

absl::StatusOr<Config> read_config(const JsonDocument& document) {
  ConfigReader reader(document);
  for (const char* key : {"multi_query_attention", "rmsnorm", "post_layer_norm", "original_rope"}) {
    reader.require_absent_or(key, true);
  }
  for (const char* key :
       {"add_bias_linear", "apply_residual_connection_post_layernorm", "tie_word_embeddings"}) {
    reader.require_absent_or(key, false);
  }
  for (const char* key : {"attention_dropout", "hidden_dropout", "quantization_bit"}) {
    reader.require_absent_or(key, 0);
  }
  reader.require_plain_decoder();
  reader.require_absent_or("pre_seq_len", nullptr);
  Config config = {
      .layers = reader.layer_count("num_layers"),
      .hidden_size = reader.size("hidden_size"),
      .intermediate_size = reader.size("ffn_hidden_size"),
      .heads = {reader.size("num_attention_heads"), reader.size("multi_query_group_num")},
      .head_size = reader.size("kv_channels"),
      .vocabulary = reader.size("padded_vocab_size"),
      .norm_epsilon = reader.positive_number("layernorm_epsilon", 1e-5),
      .initializer_range = reader.positive_number("initializer_range", 0.02),
      .has_attention_bias = reader.flag("add_qkv_bias", false)};
  reader.require_groups("multi_query_group_num", config.heads.key_value, config.heads.query);
  if (config.head_size % 4 != 0 || config.head_size > kMaxHeadSize) {
    reader.refuse("kv_channels", "cannot be used",
                  absl::StrCat("Make it a multiple of 4, up to ", kMaxHeadSize));
  }
  if (reader.flag("fp32_residual_connection", false)) {
    reader.note("fp32_residual_connection", "is not used: the residuals have the job's precision.");
  }
  config.rotary_frequencies =
      read_frequencies(reader, std::min(config.head_size, kMaxHeadSize) / 2);
  // The scaling by layer cancels out, and the softmax is always in float32.
  config.notes =
      reader.notes({"auto_map", "seq_length", "vocab_size", "apply_query_key_layer_scaling",
                    "attention_softmax_in_fp32", "bias_dropout_fusion", "prefix_projection"});
  RETURN_IF_ERROR(reader.status());
  return config;
}

}  // namespace lockstep::chatglm2

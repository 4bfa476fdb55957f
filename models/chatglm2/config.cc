#include "models/chatglm2/config.h"

#include "common/numerics.h"
#include "models/config_reader.h"

namespace lockstep::chatglm2 {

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
  // ChatGLM2-32k and ChatGLM3 read this in different ways, and their files do not say which.
  reader.require_absent_or("rope_ratio", 1);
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
  // The scaling by layer cancels out, and the softmax is always in float32.
  config.notes =
      reader.notes({"auto_map", "seq_length", "vocab_size", "apply_query_key_layer_scaling",
                    "attention_softmax_in_fp32", "bias_dropout_fusion", "prefix_projection"});
  RETURN_IF_ERROR(reader.status());
  config.rotary_frequencies = plain_rotary_frequencies(10000, config.head_size / 2);
  return config;
}

}  // namespace lockstep::chatglm2

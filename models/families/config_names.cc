// What each built-in family calls a job's keys in its config.json.
#include "runtime/job/model_family.h"
#include "runtime/job/model_source.h"

namespace lockstep {
namespace {

using Names = std::initializer_list<std::pair<std::string_view, const char*>>;

const char* translated(const char* key, Names names) {
  for (const auto& [from, to] : names) {
    if (from == key) {
      return to;
    }
  }
  return key;
}

const char* chatglm_shape_name(const Json& /*config*/, const char* key) {
  return translated(key, {{"num_hidden_layers", "num_layers"},
                          {"intermediate_size", "ffn_hidden_size"},
                          {"num_key_value_heads", "multi_query_group_num"},
                          {"vocab_size", "padded_vocab_size"}});
}

const char* gpt2_shape_name(const Json& config, const char* key) {
  return gpt2_key(config, translated(key, {{"num_hidden_layers", "n_layer"},
                                           {"hidden_size", "n_embd"},
                                           {"intermediate_size", "n_inner"},
                                           {"num_attention_heads", "n_head"},
                                           {"num_key_value_heads", "n_head"}}));
}

}  // namespace

const char* gpt2_key(const Json& config, const char* key) {
  const char* common = translated(key, {{"n_layer", "num_hidden_layers"},
                                        {"n_embd", "hidden_size"},
                                        {"n_head", "num_attention_heads"},
                                        {"n_positions", "max_position_embeddings"}});
  return member(config, common).is_null() ? key : common;
}

const ModelFamily* find_model_family(const Json& config) {
  static const std::map<std::string, std::vector<std::string>> of_attention = {
      {"attention_probs_dropout_prob", {"attention_dropout"}}};
  static const ModelFamily families[] = {
      {.model_type = "chatglm", .name = "ChatGLM2", .shape_name = chatglm_shape_name},
      {.model_type = "gpt2",
       .name = "GPT-2",
       .shape_name = gpt2_shape_name,
       .dropout_names = {{"hidden_dropout_prob", {"embd_pdrop", "resid_pdrop"}},
                         {"attention_probs_dropout_prob", {"attn_pdrop"}}},
       .can_share_key_value_heads = false,
       .ties_head_by_default = true,
       .stores_layers_transposed = true},
      {.model_type = "gemma2",
       .name = "Gemma 2",
       .dropout_names = of_attention,
       .ties_head_by_default = true},
      {.model_type = "gemma3_text",
       .name = "Gemma 3",
       .dropout_names = of_attention,
       .ties_head_by_default = true},
      {.model_type = "llama", .name = "Llama", .dropout_names = of_attention},
      {.model_type = "mistral", .name = "Mistral", .dropout_names = of_attention},
      {.model_type = "mixtral", .name = "Mixtral", .dropout_names = of_attention},
      {.model_type = "olmo2", .name = "OLMo 2", .dropout_names = of_attention},
      {.model_type = "phi3",
       .name = "Phi-3",
       .dropout_names = {*of_attention.begin(), {"hidden_dropout_prob", {"resid_pdrop"}}}},
      {.model_type = "qwen2", .name = "Qwen2", .dropout_names = of_attention},
      {.model_type = "qwen2_moe", .name = "Qwen2-MoE", .dropout_names = of_attention},
      {.model_type = "qwen3", .name = "Qwen3", .dropout_names = of_attention},
      {.model_type = "qwen3_moe", .name = "Qwen3-MoE", .dropout_names = of_attention}};
  for (const ModelFamily& family : families) {
    if (member(config, "model_type") == family.model_type) {
      return &family;
    }
  }
  return nullptr;
}

}  // namespace lockstep

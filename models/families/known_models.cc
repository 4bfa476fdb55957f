#include "runtime/job/known_models.h"

#include <map>

namespace lockstep {

std::string known_model_config(const std::string& name) {
  // clang-format off
  static const std::map<std::string, std::string> configs = {
      {"facebook/llama-7b", R"({
        "model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": 32,
        "hidden_size": 4096, "intermediate_size": 11008, "num_attention_heads": 32,
        "vocab_size": 32000, "rms_norm_eps": 1e-6, "rope_theta": 10000.0,
        "max_position_embeddings": 2048, "tie_word_embeddings": false, "bos_token_id": 1,
        "eos_token_id": 2})"},
      {"meta-llama/Meta-Llama-3-8B", R"({
        "model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": 32,
        "hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32,
        "num_key_value_heads": 8, "vocab_size": 128256, "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0, "max_position_embeddings": 8192, "tie_word_embeddings": false,
        "bos_token_id": 128000, "eos_token_id": 128001})"},
      {"THUDM/chatglm2-6b", R"({
        "model_type": "chatglm", "architectures": ["ChatGLMModel"], "num_layers": 28,
        "hidden_size": 4096, "ffn_hidden_size": 13696, "num_attention_heads": 32,
        "kv_channels": 128, "multi_query_attention": true, "multi_query_group_num": 2,
        "padded_vocab_size": 65024, "seq_length": 32768, "layernorm_epsilon": 1e-5, "rmsnorm": true,
        "post_layer_norm": true, "add_bias_linear": false, "add_qkv_bias": true,
        "original_rope": true, "tie_word_embeddings": false, "eos_token_id": 2,
        "pad_token_id": 0})"},
      {"meta-llama/Llama-3.1-70B", R"({
        "model_type": "llama", "architectures": ["LlamaForCausalLM"], "num_hidden_layers": 80,
        "hidden_size": 8192, "intermediate_size": 28672, "num_attention_heads": 64,
        "num_key_value_heads": 8, "vocab_size": 128256, "rms_norm_eps": 1e-5,
        "rope_theta": 500000.0, "rope_scaling": {"rope_type": "llama3", "factor": 8.0,
        "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192},
        "max_position_embeddings": 131072, "tie_word_embeddings": false, "bos_token_id": 128000,
        "eos_token_id": 128001})"},
      {"Qwen/Qwen3-0.6B", R"({
        "model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "num_hidden_layers": 28,
        "hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16,
        "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936, "rms_norm_eps": 1e-6,
        "rope_theta": 1000000, "max_position_embeddings": 40960, "tie_word_embeddings": true,
        "bos_token_id": 151643, "eos_token_id": 151645})"},
      {"mistralai/Mixtral-8x7B-v0.1", R"({
        "model_type": "mixtral", "architectures": ["MixtralForCausalLM"], "num_hidden_layers": 32,
        "hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32,
        "num_key_value_heads": 8, "num_local_experts": 8, "num_experts_per_tok": 2,
        "vocab_size": 32000, "rms_norm_eps": 1e-5, "rope_theta": 1000000.0,
        "router_aux_loss_coef": 0.02, "max_position_embeddings": 32768,
        "tie_word_embeddings": false, "bos_token_id": 1, "eos_token_id": 2})"},
      {"Qwen/Qwen3-30B-A3B", R"({
        "model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"],
        "num_hidden_layers": 48, "hidden_size": 2048, "intermediate_size": 6144,
        "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8,
        "norm_topk_prob": true, "num_attention_heads": 32, "num_key_value_heads": 4,
        "head_dim": 128, "vocab_size": 151936, "rms_norm_eps": 1e-6, "rope_theta": 1000000.0,
        "max_position_embeddings": 40960, "tie_word_embeddings": false, "bos_token_id": 151643,
        "eos_token_id": 151645})"},
      {"Qwen/Qwen3-8B", R"({
        "model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "num_hidden_layers": 36,
        "hidden_size": 4096, "intermediate_size": 12288, "num_attention_heads": 32,
        "num_key_value_heads": 8, "head_dim": 128, "vocab_size": 151936, "rms_norm_eps": 1e-6,
        "rope_theta": 1000000, "max_position_embeddings": 40960, "tie_word_embeddings": false,
        "bos_token_id": 151643, "eos_token_id": 151645})"}};
  // clang-format on
  const auto found = configs.find(name);
  return found == configs.end() ? "" : found->second;
}

}  // namespace lockstep

// Sibling layers are called in statements of their own. Their order fixes the order in which their
// gradients add up, and C++ leaves the order within one expression to the compiler.
#include "models/llama/model.h"

namespace lockstep::llama {

Attention::Attention(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      q_proj_(*this, "q_proj", config.hidden_size, config.query_width(), config.initializer_range),
      k_proj_(*this, "k_proj", config.hidden_size, config.key_width(), config.initializer_range),
      v_proj_(*this, "v_proj", config.hidden_size, config.key_width(), config.initializer_range),
      o_proj_(*this, "o_proj", config.query_width(), config.hidden_size, config.initializer_range),
      head_size_(config.head_size) {}

Tensor Attention::forward(Tensor x, const AttentionContext& context) const {
  const Tensor query = rotary(q_proj_(x), context.angles);
  const Tensor key = rotary(k_proj_(x), context.angles);
  const Tensor value = v_proj_(x);
  return o_proj_(attention(query, key, value, context.key_limits, head_size_));
}

Mlp::Mlp(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      gate_proj_(*this, "gate_proj", config.hidden_size, config.intermediate_size,
                 config.initializer_range),
      up_proj_(*this, "up_proj", config.hidden_size, config.intermediate_size,
               config.initializer_range),
      down_proj_(*this, "down_proj", config.intermediate_size, config.hidden_size,
                 config.initializer_range) {}

Tensor Mlp::forward(Tensor x) const {
  const Tensor gate = gate_proj_(x);
  const Tensor up = up_proj_(x);
  return down_proj_(silu(gate) * up);
}

DecoderLayer::DecoderLayer(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      input_layernorm_(*this, "input_layernorm", config.hidden_size, config.norm_epsilon),
      self_attn_(*this, "self_attn", config),
      post_attention_layernorm_(*this, "post_attention_layernorm", config.hidden_size,
                                config.norm_epsilon),
      mlp_(*this, "mlp", config) {}

Tensor DecoderLayer::forward(Tensor x, const AttentionContext& context) const {
  x = x + self_attn_(input_layernorm_(x), context);
  return x + mlp_(post_attention_layernorm_(x));
}

Decoder::Decoder(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      embed_tokens_(*this, "embed_tokens", config.vocabulary, config.hidden_size,
                    config.initializer_range, config.padding_row),
      layers_(*this, "layers", config.layers, config),
      norm_(*this, "norm", config.hidden_size, config.norm_epsilon),
      rotary_frequencies_(config.rotary_frequencies) {}

Tensor Decoder::forward(Tensor ids, const TokenBatch& batch) const {
  const AttentionContext context = {rotary_angles(batch.positions, rotary_frequencies_),
                                    batch.key_limits};
  Tensor x = embed_tokens_(ids);
  for (const DecoderLayer& layer : layers_) {
    x = layer(x, context);
  }
  return norm_(select_tokens(x, batch.label_places));
}

CausalLanguageModel::CausalLanguageModel(const Config& config)
    : facts_{.heads = config.heads,
             .vocabulary = config.vocabulary,
             .redundant_tensors = config.redundant_tensors(),
             .notes = config.notes},
      model_(*this, "model", config),
      lm_head_(*this, "lm_head", model_.embedding(), config.is_head_tied) {}

Tensor CausalLanguageModel::label_log_probs(const TokenBatch& batch) const {
  return lm_head_(model_(batch.ids, batch), batch.label_ids);
}

}  // namespace lockstep::llama

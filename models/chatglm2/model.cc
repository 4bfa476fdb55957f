#include "models/chatglm2/model.h"

namespace lockstep::chatglm2 {

Attention::Attention(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      query_key_value_(*this, "query_key_value", config.hidden_size,
                       {config.query_width(), config.key_width(), config.key_width()},
                       config.initializer_range, config.has_attention_bias),
      dense_(*this, "dense", config.query_width(), config.hidden_size, config.initializer_range),
      head_size_(config.head_size) {}

Tensor Attention::forward(Tensor x, const AttentionContext& context) const {
  const std::vector<Tensor> parts = query_key_value_(x);
  const Tensor query = interleaved_rotary(parts[0], context.angles, head_size_);
  const Tensor key = interleaved_rotary(parts[1], context.angles, head_size_);
  return dense_(attention(query, key, parts[2], context.key_limits, head_size_));
}

Mlp::Mlp(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      dense_h_to_4h_(*this, "dense_h_to_4h", config.hidden_size,
                     {config.intermediate_size, config.intermediate_size}, config.initializer_range,
                     false),
      dense_4h_to_h_(*this, "dense_4h_to_h", config.intermediate_size, config.hidden_size,
                     config.initializer_range) {}

Tensor Mlp::forward(Tensor x) const {
  const std::vector<Tensor> gate_and_up = dense_h_to_4h_(x);
  return dense_4h_to_h_(silu(gate_and_up[0]) * gate_and_up[1]);
}

Block::Block(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      input_layernorm_(*this, "input_layernorm", config.hidden_size, config.norm_epsilon),
      self_attention_(*this, "self_attention", config),
      post_attention_layernorm_(*this, "post_attention_layernorm", config.hidden_size,
                                config.norm_epsilon),
      mlp_(*this, "mlp", config) {}

Tensor Block::forward(Tensor x, const AttentionContext& context) const {
  x = x + self_attention_(input_layernorm_(x), context);
  return x + mlp_(post_attention_layernorm_(x));
}

ConditionalGeneration::ConditionalGeneration(const Config& config)
    : config_(config),
      transformer_(*this, "transformer"),
      embedding_(transformer_, "embedding"),
      encoder_(transformer_, "encoder"),
      word_embeddings_(embedding_, "word_embeddings", config.vocabulary, config.hidden_size,
                       config.initializer_range),
      layers_(encoder_, "layers", config.layers, config),
      final_layernorm_(encoder_, "final_layernorm", config.hidden_size, config.norm_epsilon),
      output_layer_(transformer_, "output_layer", word_embeddings_, false) {}

ModelFacts ConditionalGeneration::facts() const {
  return {.heads = config_.heads,
          .vocabulary = config_.vocabulary,
          .redundant_tensors = {"rotary_pos_emb.inv_freq"},
          .notes = config_.notes};
}

Tensor ConditionalGeneration::label_log_probs(const TokenBatch& batch) const {
  const AttentionContext context = {rotary_angles(batch.positions, config_.rotary_frequencies),
                                    batch.key_limits};
  Tensor x = word_embeddings_(batch.ids);
  for (const Block& layer : layers_) {
    x = layer(x, context);
  }
  return output_layer_(final_layernorm_(select_tokens(x, batch.label_places)), batch.label_ids);
}

}  // namespace lockstep::chatglm2

#include "models/gpt2/model.h"

namespace lockstep::gpt2 {
namespace {

constexpr bool kHasBias = true;

}  // namespace

Attention::Attention(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      config_(config),
      query_key_value_(*this, "c_attn", config.hidden_size, std::vector(3, config.hidden_size),
                       config.initializer_range, kHasBias),
      projection_(*this, "c_proj", config.hidden_size, config.hidden_size,
                  config.residual_deviation(), kHasBias) {}

Tensor Attention::forward(Tensor x, const TokenBatch& batch) const {
  const std::vector<Tensor> parts = query_key_value_(x);
  return projection_(attention(parts[0], parts[1], parts[2], batch.key_limits,
                               config_.hidden_size / config_.heads,
                               {batch.noise, config_.attention_dropout}));
}

Mlp::Mlp(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      up_(*this, "c_fc", config.hidden_size, config.intermediate_size, config.initializer_range,
          kHasBias),
      down_(*this, "c_proj", config.intermediate_size, config.hidden_size,
            config.residual_deviation(), kHasBias) {}

Block::Block(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      dropout_(config.residual_dropout),
      attention_norm_(*this, "ln_1", config.hidden_size, config.norm_epsilon),
      attention_(*this, "attn", config),
      mlp_norm_(*this, "ln_2", config.hidden_size, config.norm_epsilon),
      mlp_(*this, "mlp", config) {}

Tensor Block::forward(Tensor x, const TokenBatch& batch) const {
  x = x + dropout(attention_(attention_norm_(x), batch), {batch.noise, dropout_});
  return x + dropout(mlp_(mlp_norm_(x)), {batch.noise, dropout_});
}

HeadModel::HeadModel(const Config& config)
    : config_(config),
      transformer_(*this, "transformer"),
      tokens_(transformer_, "wte", config.vocabulary, config.hidden_size, config.initializer_range),
      positions_(transformer_, "wpe", config.positions, config.hidden_size,
                 config.initializer_range),
      layers_(transformer_, "h", config.layers, config_),
      final_norm_(transformer_, "ln_f", config.hidden_size, config.norm_epsilon),
      head_(*this, "lm_head", tokens_, config.is_head_tied) {}

ModelFacts HeadModel::facts() const {
  return {.heads = {config_.heads, config_.heads},
          .vocabulary = config_.vocabulary,
          .redundant_tensors = {".attn.bias", ".attn.masked_bias", "lm_head.weight"},
          .transposed_tensors = {".c_attn.weight", ".c_proj.weight", ".c_fc.weight"},
          .most_positions = config_.positions,
          .notes = config_.notes};
}

Tensor HeadModel::label_log_probs(const TokenBatch& batch) const {
  Tensor x = tokens_(batch.ids);
  x = dropout(x + positions_(batch.positions), {batch.noise, config_.embedding_dropout});
  for (const Block& layer : layers_) {
    x = layer(x, batch);
  }
  return head_(final_norm_(select_tokens(x, batch.label_places)), batch.label_ids);
}

}  // namespace lockstep::gpt2

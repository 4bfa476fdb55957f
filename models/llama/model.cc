// Sibling layers are called in statements of their own. Their order fixes the order in which their
// gradients add up, and C++ leaves the order within one expression to the compiler.
#include "models/llama/model.h"

#include "absl/strings/numbers.h"

#include "frontend/functions.h"

namespace lockstep::llama {
namespace {

Tensor activate(Activation activation, Tensor x) {
  switch (activation) {
    case Activation::kSilu:
      return silu(x);
    case Activation::kGelu:
      return gelu(x);
    case Activation::kExactGelu:
      return exact_gelu(x);
    case Activation::kQuickGelu:
      return x * sigmoid(x * 1.702);
    case Activation::kRelu:
      return relu(x);
    case Activation::kSquaredRelu:
      return square(relu(x));
    case Activation::kMish:
      return x * tanh(softplus(x));
  }
  return x;
}

Tensor angles_of(const Rotary& rotary, const TokenBatch& batch) {
  const bool is_long =
      !rotary.long_frequencies.empty() && batch.row_length > rotary.longest_short_row;
  const Tensor angles =
      rotary_angles(batch.positions, is_long ? rotary.long_frequencies : rotary.frequencies);
  return rotary.gain == 1 ? angles : angles * rotary.gain;
}

int64_t normed_width(const Config& config, int64_t all_heads) {
  return config.variant.head_norm == HeadNorm::kEachHead ? config.head_size : all_heads;
}

ExpertOptions expert_options(const Config& config) {
  const Mixture& mixture = config.variant.mixture;
  ExpertOptions options = {
      .count = mixture.experts,
      .width = config.hidden_size,
      .inner_width = mixture.inner_size,
      .deviation = config.initializer_range,
      .activation = [kind = config.variant.activation](Tensor gate, Tensor up) {
        return activate(kind, gate) * up;
      }};
  if (mixture.has_mixtrals_names) {
    options.names = {"w1", "w3", "w2"};
  }
  return options;
}

}  // namespace

Projections::Projections(Module& parent, const Config& config, const Parts& parts,
                         const std::string& fused_name, bool has_biases) {
  std::vector<int64_t> widths;
  for (const auto& [name, width] : parts) {
    widths.push_back(width);
    if (!config.variant.fuses_projections) {
      apart_.emplace_back(parent, name, config.hidden_size, width, config.initializer_range,
                          has_biases);
    }
  }
  if (config.variant.fuses_projections) {
    fused_.emplace(parent, fused_name, config.hidden_size, widths, config.initializer_range,
                   has_biases);
  }
}

std::vector<Tensor> Projections::operator()(Tensor x) const {
  std::vector<Tensor> results = fused_ ? (*fused_)(x) : std::vector<Tensor>();
  for (const Linear& projection : apart_) {
    results.push_back(projection(x));
  }
  return results;
}

OptionalNorm::OptionalNorm(Module& parent, const std::string& name, int64_t width,
                           const Config& config, bool is_there) {
  if (is_there) {
    norm_.emplace(parent, name, width, config.norm_epsilon, config.variant.norms_add_one);
  }
}

Attention::Attention(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      query_key_value_(*this, config,
                       {{"q_proj", config.query_width()},
                        {"k_proj", config.key_width()},
                        {"v_proj", config.key_width()}},
                       "qkv_proj", config.variant.has_input_biases),
      q_norm_(*this, "q_norm", normed_width(config, config.query_width()), config,
              config.variant.head_norm != HeadNorm::kNone),
      k_norm_(*this, "k_norm", normed_width(config, config.key_width()), config,
              config.variant.head_norm != HeadNorm::kNone),
      o_proj_(*this, "o_proj", config.query_width(), config.hidden_size, config.initializer_range,
              config.variant.has_output_bias),
      head_size_(config.head_size),
      head_norm_(config.variant.head_norm),
      scores_{.scale = config.variant.score_scale, .cap = config.variant.score_cap},
      dropout_(config.variant.attention_dropout) {}

Tensor Attention::normed_heads(Tensor x, const OptionalNorm& norm) const {
  return head_norm_ == HeadNorm::kEachHead ? norm(unflatten(x, head_size_))
                                           : unflatten(norm(x), head_size_);
}

Tensor Attention::forward(Tensor x, const AttentionContext& context) const {
  const std::vector<Tensor> parts = query_key_value_(x);
  const Tensor query = rotary(normed_heads(parts[0], q_norm_), context.angles);
  const Tensor key = rotary(normed_heads(parts[1], k_norm_), context.angles);
  return o_proj_(
      flatten(attention(query, key, parts[2], context.key_limits, head_size_,
                        {context.noise, dropout_}, {scores_.scale, context.window, scores_.cap})));
}

Mlp::Mlp(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      gate_and_up_(*this, config,
                   {{"gate_proj", config.intermediate_size}, {"up_proj", config.intermediate_size}},
                   "gate_up_proj", config.variant.has_mlp_biases),
      down_proj_(*this, "down_proj", config.intermediate_size, config.hidden_size,
                 config.initializer_range, config.variant.has_mlp_biases),
      activation_(config.variant.activation) {}

Tensor Mlp::forward(Tensor x) const {
  const std::vector<Tensor> gate_and_up = gate_and_up_(x);
  return down_proj_(activate(activation_, gate_and_up[0]) * gate_and_up[1]);
}

SparseMlp::SparseMlp(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      gate_(*this, "gate", config.hidden_size, config.variant.mixture.experts,
            config.initializer_range),
      experts_(*this, "experts", expert_options(config)),
      choices_(config.variant.mixture.choices),
      renormalizes_(config.variant.mixture.renormalizes) {
  if (config.variant.mixture.shared_size > 0) {
    Config shared = config;
    shared.intermediate_size = config.variant.mixture.shared_size;
    shared_expert_.emplace(*this, "shared_expert", shared);
    shared_expert_gate_.emplace(*this, "shared_expert_gate", config.hidden_size, 1,
                                config.initializer_range);
  }
}

Tensor SparseMlp::forward(Tensor x) const {
  const Tensor routed = experts_(x, route(gate_(x), choices_, renormalizes_));
  if (!shared_expert_) {
    return routed;
  }
  const Tensor shared = (*shared_expert_)(x);
  return routed + sigmoid((*shared_expert_gate_)(x)) * shared;
}

FeedForward::FeedForward(Module& layer, const std::string& number, const Config& config) {
  const Mixture& mixture = config.variant.mixture;
  if (int64_t index = 0;
      absl::SimpleAtoi(number, &index) && std::ranges::binary_search(mixture.layers, index)) {
    sparse_.emplace(layer, mixture.has_mixtrals_names ? "block_sparse_moe" : "mlp", config);
  } else {
    dense_.emplace(layer, "mlp", config);
  }
}

// post_attention_layernorm is the first norm past the attention, on either side of the sum.
DecoderLayer::DecoderLayer(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      before_attention_(*this, "input_layernorm", config.hidden_size, config,
                        config.variant.has_norms_before),
      self_attn_(*this, "self_attn", config),
      after_attention_(*this, "post_attention_layernorm", config.hidden_size, config,
                       config.variant.has_norms_after),
      before_mlp_(
          *this,
          config.variant.has_norms_after ? "pre_feedforward_layernorm" : "post_attention_layernorm",
          config.hidden_size, config, config.variant.has_norms_before),
      mlp_(*this, name, config),
      after_mlp_(*this, "post_feedforward_layernorm", config.hidden_size, config,
                 config.variant.has_norms_after),
      dropout_(config.variant.residual_dropout) {}

Tensor DecoderLayer::forward(Tensor x, const AttentionContext& context) const {
  x = x + dropout(after_attention_(self_attn_(before_attention_(x), context)),
                  {context.noise, dropout_});
  return x + dropout(after_mlp_(mlp_(before_mlp_(x))), {context.noise, dropout_});
}

Decoder::Decoder(Module& parent, const std::string& name, const Config& config)
    : Layer(parent, name),
      embed_tokens_(*this, "embed_tokens", config.vocabulary, config.hidden_size,
                    config.initializer_range, config.padding_row),
      layers_(*this, "layers", config.layers, config),
      norm_(*this, "norm", config.hidden_size, config.norm_epsilon, config.variant.norms_add_one),
      variant_(config.variant),
      rotary_(config.variant.rotary) {
  rotary_.frequencies = config.rotary_frequencies;
}

Tensor Decoder::forward(Tensor ids, const TokenBatch& batch) const {
  const AttentionContext full = {angles_of(rotary_, batch), batch.key_limits, batch.noise};
  AttentionContext windowed = full;
  windowed.window = variant_.window;
  if (variant_.windowed_rotary) {
    windowed.angles = angles_of(*variant_.windowed_rotary, batch);
  }
  Tensor x = embed_tokens_(ids);
  if (variant_.embedding_scale != 1) {
    x = x * variant_.embedding_scale;
  }
  for (int64_t index = 0; const DecoderLayer& layer : layers_) {
    x = layer(x, std::ranges::binary_search(variant_.windowed_layers, index++) ? windowed : full);
  }
  return norm_(select_tokens(x, batch.label_places));
}

CausalLanguageModel::CausalLanguageModel(const Config& config)
    : facts_{.heads = config.heads,
             .vocabulary = config.vocabulary,
             .redundant_tensors = config.redundant_tensors(),
             .notes = config.notes,
             .balance_weight = config.variant.mixture.balance_weight},
      mixture_(config.variant.mixture),
      has_dense_mlps_(std::ssize(mixture_.layers) < config.layers || mixture_.shared_size > 0),
      model_(*this, "model", config),
      lm_head_(*this, "lm_head", model_.embedding(), config.is_head_tied,
               {.cap = config.variant.logit_cap}) {}

Tensor CausalLanguageModel::label_log_probs(const TokenBatch& batch) const {
  return lm_head_(model_(batch.ids, batch), batch.label_ids);
}

}  // namespace lockstep::llama

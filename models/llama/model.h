// Llama and the families that vary it, for one device. parallel_plan.cc says how they split.
#pragma once

#include "frontend/experts.h"
#include "frontend/layers.h"
#include "models/language_model.h"
#include "models/llama/config.h"

namespace lockstep::llama {

// Linear layers on one input, which a family may store as one.
class Projections {
 public:
  using Parts = std::vector<std::pair<std::string, int64_t>>;  // Their names and outputs.

  Projections(Module& parent, const Config& config, const Parts& parts,
              const std::string& fused_name, bool has_biases);
  std::vector<Tensor> operator()(Tensor x) const;

 private:
  std::deque<Linear> apart_;
  std::optional<FusedLinear> fused_;
};

// A norm that a family may lack.
class OptionalNorm {
 public:
  OptionalNorm(Module& parent, const std::string& name, int64_t width, const Config& config,
               bool is_there);
  Tensor operator()(Tensor x) const { return norm_ ? (*norm_)(x) : x; }

 private:
  std::optional<RmsNorm> norm_;
};

class Attention : public Layer<Attention> {
 public:
  Attention(Module& parent, const std::string& name, const Config& config);
  Tensor forward(Tensor x, const AttentionContext& context) const;
  ModuleKind kind() const override { return ModuleKind::kAttention; }

 private:
  Tensor normed_heads(Tensor x, const OptionalNorm& norm) const;

  Projections query_key_value_;
  OptionalNorm q_norm_, k_norm_;
  Linear o_proj_;
  int64_t head_size_;
  HeadNorm head_norm_;
  ScoreOptions scores_;
  double dropout_;
};

class Mlp : public Layer<Mlp> {
 public:
  Mlp(Module& parent, const std::string& name, const Config& config);
  Tensor forward(Tensor x) const;

 private:
  Projections gate_and_up_;
  Linear down_proj_;
  Activation activation_;
};

// Routed experts, and perhaps one that all tokens share.
class SparseMlp : public Layer<SparseMlp> {
 public:
  SparseMlp(Module& parent, const std::string& name, const Config& config);
  Tensor forward(Tensor x) const;

 private:
  Router gate_;
  Experts experts_;
  std::optional<Mlp> shared_expert_;
  std::optional<Linear> shared_expert_gate_;
  int64_t choices_;
  bool renormalizes_;
};

// Either of the two, by the number of its layer.
class FeedForward {
 public:
  FeedForward(Module& layer, const std::string& number, const Config& config);
  Tensor operator()(Tensor x) const { return sparse_ ? (*sparse_)(x) : (*dense_)(x); }

 private:
  std::optional<Mlp> dense_;
  std::optional<SparseMlp> sparse_;
};

class DecoderLayer : public Layer<DecoderLayer> {
 public:
  DecoderLayer(Module& parent, const std::string& name, const Config& config);
  Tensor forward(Tensor x, const AttentionContext& context) const;
  ModuleKind kind() const override { return ModuleKind::kLayer; }

 private:
  OptionalNorm before_attention_;
  Attention self_attn_;
  OptionalNorm after_attention_, before_mlp_;
  FeedForward mlp_;
  OptionalNorm after_mlp_;
  double dropout_;
};

class Decoder : public Layer<Decoder> {
 public:
  Decoder(Module& parent, const std::string& name, const Config& config);
  // The final hidden states of the tokens that have a label.
  Tensor forward(Tensor ids, const TokenBatch& batch) const;
  Embedding& embedding() { return embed_tokens_; }

 private:
  Embedding embed_tokens_;
  ModuleList<DecoderLayer> layers_;
  RmsNorm norm_;
  Variant variant_;
  Rotary rotary_;
};

class CausalLanguageModel : public LanguageModel {
 public:
  explicit CausalLanguageModel(const Config& config);

  ModelFacts facts() const override { return facts_; }
  ParallelConfig parallel_plan() const override;
  Tensor label_log_probs(const TokenBatch& batch) const override;

 private:
  ModelFacts facts_;
  Mixture mixture_;
  bool has_dense_mlps_;
  Decoder model_;
  LanguageHead lm_head_;
};

}  // namespace lockstep::llama

// Llama, for one device. parallel_plan.cc says how it splits.
#pragma once

#include "frontend/layers.h"
#include "models/language_model.h"
#include "models/llama/config.h"

namespace lockstep::llama {

class Attention : public Layer<Attention> {
 public:
  Attention(Module& parent, const std::string& name, const Config& config);
  Tensor forward(Tensor x, const AttentionContext& context) const;
  ModuleKind kind() const override { return ModuleKind::kAttention; }

 private:
  Linear q_proj_, k_proj_, v_proj_, o_proj_;
  int64_t head_size_;
};

class Mlp : public Layer<Mlp> {
 public:
  Mlp(Module& parent, const std::string& name, const Config& config);
  Tensor forward(Tensor x) const;

 private:
  Linear gate_proj_, up_proj_, down_proj_;
};

class DecoderLayer : public Layer<DecoderLayer> {
 public:
  DecoderLayer(Module& parent, const std::string& name, const Config& config);
  Tensor forward(Tensor x, const AttentionContext& context) const;
  ModuleKind kind() const override { return ModuleKind::kLayer; }

 private:
  RmsNorm input_layernorm_;
  Attention self_attn_;
  RmsNorm post_attention_layernorm_;
  Mlp mlp_;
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
  std::vector<float> rotary_frequencies_;
};

class CausalLanguageModel : public LanguageModel {
 public:
  explicit CausalLanguageModel(const Config& config);

  ModelFacts facts() const override { return facts_; }
  ParallelConfig parallel_plan() const override;
  Tensor label_log_probs(const TokenBatch& batch) const override;

 private:
  ModelFacts facts_;
  Decoder model_;
  LanguageHead lm_head_;
};

}  // namespace lockstep::llama

// GPT-2, for one device. parallel_plan.cc says how it splits.
#pragma once

#include "frontend/layers.h"
#include "models/gpt2/config.h"
#include "models/language_model.h"

namespace lockstep::gpt2 {

class Attention : public Layer<Attention> {
 public:
  Attention(Module& parent, const std::string& name, const Config& config);
  Tensor forward(Tensor x, const TokenBatch& batch) const;
  ModuleKind kind() const override { return ModuleKind::kAttention; }

 private:
  const Config& config_;
  FusedLinear query_key_value_;
  Linear projection_;
};

class Mlp : public Layer<Mlp> {
 public:
  Mlp(Module& parent, const std::string& name, const Config& config);
  Tensor forward(Tensor x) const { return down_(gelu(up_(x))); }

 private:
  Linear up_;
  Linear down_;
};

class Block : public Layer<Block> {
 public:
  Block(Module& parent, const std::string& name, const Config& config);
  Tensor forward(Tensor x, const TokenBatch& batch) const;
  ModuleKind kind() const override { return ModuleKind::kLayer; }

 private:
  double dropout_;
  LayerNorm attention_norm_;
  Attention attention_;
  LayerNorm mlp_norm_;
  Mlp mlp_;
};

class HeadModel : public LanguageModel {
 public:
  explicit HeadModel(const Config& config);

  ModelFacts facts() const override;
  ParallelConfig parallel_plan() const override;
  Tensor label_log_probs(const TokenBatch& batch) const override;

 private:
  const Config config_;
  Module transformer_;  // It only gives a name.
  Embedding tokens_;
  Embedding positions_;
  ModuleList<Block> layers_;
  LayerNorm final_norm_;
  LanguageHead head_;
};

}  // namespace lockstep::gpt2

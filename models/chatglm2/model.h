// ChatGLM2, for one device. parallel_plan.cc says how it splits.
#pragma once

#include "frontend/layers.h"
#include "models/chatglm2/config.h"
#include "models/language_model.h"

namespace lockstep::chatglm2 {

class Attention : public Layer<Attention> {
 public:
  Attention(Module& parent, const std::string& name, const Config& config);
  Tensor forward(Tensor x, const AttentionContext& context) const;
  ModuleKind kind() const override { return ModuleKind::kAttention; }

 private:
  FusedLinear query_key_value_;
  Linear dense_;
  int64_t head_size_;
};

class Mlp : public Layer<Mlp> {
 public:
  Mlp(Module& parent, const std::string& name, const Config& config);
  Tensor forward(Tensor x) const;

 private:
  FusedLinear dense_h_to_4h_;
  Linear dense_4h_to_h_;
};

class Block : public Layer<Block> {
 public:
  Block(Module& parent, const std::string& name, const Config& config);
  Tensor forward(Tensor x, const AttentionContext& context) const;
  ModuleKind kind() const override { return ModuleKind::kLayer; }

 private:
  RmsNorm input_layernorm_;
  Attention self_attention_;
  RmsNorm post_attention_layernorm_;
  Mlp mlp_;
};

class ConditionalGeneration : public LanguageModel {
 public:
  explicit ConditionalGeneration(const Config& config);

  ModelFacts facts() const override;
  ParallelConfig parallel_plan() const override;
  Tensor label_log_probs(const TokenBatch& batch) const override;

 private:
  const Config config_;
  // These three only give names.
  Module transformer_, embedding_, encoder_;
  Embedding word_embeddings_;
  ModuleList<Block> layers_;
  RmsNorm final_layernorm_;
  LanguageHead output_layer_;
};

}  // namespace lockstep::chatglm2

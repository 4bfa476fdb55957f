#pragma once

#include "models/manual/memory.h"

namespace lockstep::manual {

// Llama's forward and backward passes on one tensor-parallel rank.
class LlamaPasses {
 public:
  // Which copy of the weights to run.
  using Copy = TensorView Weight::*;

  LlamaPasses(const Setup& setup, const Groups& groups, const Memory& memory, Launcher& launch);

  // Once for each micro-batch, before the other two.
  void find_angles();
  // Leaves each label's log-probability in memory.top.log_probs.
  void forward(Copy copy);
  // From the gradient of those. It follows the policy's forward pass.
  void backward(const TensorView& gradient);

 private:
  void attention_forward(Copy copy, const LayerWeights& weights, const TensorView& input,
                         const LayerActivations& saved);
  void mlp_forward(Copy copy, const LayerWeights& weights, const LayerActivations& saved);
  void head_forward(Copy copy, const TensorView& input);
  void project_key_or_value(const TensorView& input, const TensorView& weight,
                            const TensorView& result);
  void close_block(const TensorView& input, const TensorView& weight, const TensorView& residual,
                   const TensorView& result);

  void head_backward(const TensorView& gradient);
  void mlp_backward(const LayerWeights& weights, const LayerActivations& saved);
  void attention_backward(const LayerWeights& weights, const TensorView& input,
                          const LayerActivations& saved);
  TensorView own_columns(const TensorView& heads, const TensorView& narrow);
  void open_block_backward(const Weight& norm, const TensorView& input);
  void add_linear_gradient(const Weight& weight, const TensorView& gradient,
                           const TensorView& input);
  void add_norm_gradient(const Weight& weight, const TensorView& input, const TensorView& gradient);
  KernelAttribute writers(const Weight& weight) const;

  const Setup& setup_;
  const Groups& groups_;
  const Memory& memory_;
  const Temporaries& temporaries_;
  Launcher& launch_;
  // Sums over the hidden size are whole. Sums over a split dimension have the rank's grains.
  const KernelAttribute whole_ = {"grains", 1};
  const KernelAttribute grains_;
  const KernelAttribute epsilon_;
  const KernelAttribute head_size_;
  const KernelAttribute vocabulary_;
};

}  // namespace lockstep::manual

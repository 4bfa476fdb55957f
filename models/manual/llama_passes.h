#pragma once

#include "models/manual/memory.h"

namespace lockstep::manual {

// Llama's forward and backward passes on one tensor-parallel rank of one stage.
class LlamaPasses {
 public:
  // Which copy of the weights to run.
  using Copy = TensorView Weight::*;

  LlamaPasses(const Setup& setup, const Groups& groups, const Memory& memory, Launcher& launch);

  // After a micro-batch's inputs arrive, before the other two.
  void find_angles();
  // From the slot's stream, or from the tokens on the first stage. The last stage leaves each
  // label's log-probability in memory.top.log_probs.
  void forward(Copy copy, const Slot& slot);
  // On the last stage, from the gradient of those to that of the stream.
  void head_backward(const TensorView& gradient);
  // Takes stream_gradient() from the end of the stage to its start.
  void backward(const Slot& slot);
  const TensorView& stream_gradient() const { return temporaries_.stream[0]; }

 private:
  void attention_forward(Copy copy, const LayerWeights& weights, const TensorView& input,
                         const LayerActivations& saved);
  void mlp_up(Copy copy, const LayerWeights& weights, const LayerActivations& saved);
  void head_forward(Copy copy, const TensorView& input);

  void open_block(const TensorView& input, const TensorView& norm, const TensorView& normed);
  void close_block(const TensorView& input, const TensorView& weight, const TensorView& residual,
                   const TensorView& result);
  const TensorView& gathered(const TensorView& stream);
  void reduce(const TensorView& partial, const TensorView& stream);

  void mlp_backward(const LayerWeights& weights, const LayerActivations& saved);
  void attention_backward(const LayerWeights& weights, const TensorView& input,
                          const LayerActivations& saved);
  TensorView own_columns(const TensorView& heads, const TensorView& narrow);
  void open_block_backward(const Weight& norm, const TensorView& input,
                           std::function<void()> add_weight_gradients);
  void add_linear_gradient(const Weight& weight, const TensorView& gradient,
                           const TensorView& input);
  void add_gradient(const char* kernel, const Weight& weight, const char* contributions,
                    Launcher::Tensors inputs, std::vector<KernelAttribute> attributes = {},
                    Launcher::Tensors outputs = {});

  const Setup& setup_;
  const Groups& groups_;
  const Memory& memory_;
  const Temporaries& temporaries_;
  Launcher& launch_;
  // An addition that waits for the norm after it.
  struct Residual {
    TensorView input, result;
  };
  std::optional<Residual> residual_;
  // Sums over the hidden size are whole. Sums over a split dimension have the rank's grains.
  const KernelAttribute whole_ = {"grains", 1};
  const KernelAttribute grains_;
  const KernelAttribute epsilon_;
  const KernelAttribute head_size_;
  const KernelAttribute vocabulary_;
  const KernelAttribute block_;
};

}  // namespace lockstep::manual

#pragma once

#include "models/manual/memory.h"

namespace lockstep::manual {

// The sigmoid DPO loss of one micro-batch, with its metrics and its gradient.
class DpoLoss {
 public:
  DpoLoss(const KeyGroups<LossKeys, NumericsKeys>& job, const Memory& memory, Launcher& launch)
      : job_(job), memory_(memory), launch_(launch) {}

  // Each reads the log-probabilities that the last forward pass left.
  void take_reference();
  // Returns their gradient.
  TensorView take_policy();

 private:
  struct Replies {
    TensorView chosen;
    TensorView rejected;
  };

  Replies sum_replies();
  TensorView pair_losses(const TensorView& margin, const TensorView& chosen);
  Replies reply_gradients(const TensorView& margin);

  TensorView compute(const char* kernel, std::vector<TensorView> inputs,
                     std::vector<KernelAttribute> attributes = {});
  TensorView times(const TensorView& values, double factor);
  TensorView times_input(const TensorView& values, const char* scalar);

  const KeyGroups<LossKeys, NumericsKeys> job_;
  const Memory& memory_;
  Launcher& launch_;
  size_t values_used_ = 0;
  std::optional<Replies> reference_;
};

}  // namespace lockstep::manual

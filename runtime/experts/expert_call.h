// An instruction on experts, and the kernels that take one round of slots through them.
#pragma once

#include "runtime/device/device.h"
#include "runtime/experts/routing.h"

namespace lockstep {

// Consecutive slots. The forward pass has no gradients.
struct SlotViews {
  TensorView inputs;
  TensorView weights;
  TensorView gradients;
  TensorView weight_gradients;
};

// The slots of a round lie expert by expert.
struct RoundWork {
  SlotViews slots;
  int64_t first_kept = 0;  // Their place among the kept products.
  std::vector<TokenGroup> experts;
  std::vector<TokenGroup> contributions;
};

// dialects/tensor/ops.td describes the three instructions, and runtime/abi their operands.
class ExpertCall {
 public:
  ExpertCall(const KernelCall& call, int64_t peers);

  const TensorView& input() const { return call.inputs[0]; }
  const TensorView& weights() const { return call.inputs[1]; }
  const TensorView& choices() const { return call.inputs[2]; }
  const TensorView& stack() const { return call.inputs[3]; }
  const TensorView& gradient() const { return call.inputs[4]; }

  TensorView in_workspace(int64_t offset, ElementType type, Shape shape) const;
  SlotViews slots_in(const ExpertRooms::Slots& room, int64_t first, int64_t count) const;

  // Leaves the results, or in the backward pass the inputs' gradients, in place of the inputs.
  std::vector<KernelCall> kernels_for(const RoundWork& round) const;

  const KernelCall& call;
  const ExpertSizes sizes;
  const ExpertRooms rooms;

 private:
  TensorView inner(size_t index, const RoundWork& round) const;
  KernelCall product(const char* kernel, std::vector<TensorView> inputs,
                     std::vector<TensorView> outputs, int64_t part, const RoundWork& round) const;
  KernelCall contribution(const TensorView& gradient, const TensorView& input, int64_t part,
                          const RoundWork& round) const;
  KernelCall rowwise(std::vector<TensorView> inputs, std::vector<TensorView> outputs) const;
};

}  // namespace lockstep

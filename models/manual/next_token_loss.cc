#include "models/manual/next_token_loss.h"

#include "common/step_names.h"

namespace lockstep::manual {

TensorView next_token_loss(const NumericsKeys& job, const Memory& memory, Launcher& launch) {
  const auto& [gradient, other] = memory.top.log_prob_gradients;
  launch("constant", {}, {gradient}, {{"value", -1}});
  launch("multiply", {memory.top.log_probs, gradient}, {other});
  launch("accumulate_sum", {other}, {memory.outputs.metrics[0].sum});
  launch("accumulate_sum", {memory.top.hits}, {memory.outputs.metrics[1].sum});
  launch("broadcast", {memory.inputs[batch_names::kLabelWeight]}, {other});
  launch("multiply", {gradient, other}, {gradient});
  if (job.fp16) {
    launch("broadcast", {memory.inputs[step_names::kLossScale]}, {other});
    launch("multiply", {gradient, other}, {gradient});
  }
  return gradient;
}

}  // namespace lockstep::manual

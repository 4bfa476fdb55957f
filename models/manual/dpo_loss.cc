#include "models/manual/dpo_loss.h"

#include "common/step_names.h"

namespace lockstep::manual {

namespace names = batch_names;

void DpoLoss::take_reference() { reference_ = sum_replies(); }

TensorView DpoLoss::take_policy() {
  const Replies policy = sum_replies();
  Replies ratios = policy;
  if (reference_) {
    ratios = {compute("subtract", {policy.chosen, reference_->chosen}),
              compute("subtract", {policy.rejected, reference_->rejected})};
  }
  const TensorView margin = times(compute("subtract", {ratios.chosen, ratios.rejected}), job_.beta);

  // In the order of metric_names().
  const TensorView metrics[] = {pair_losses(margin, policy.chosen),
                                times(ratios.chosen, job_.beta),
                                times(ratios.rejected, job_.beta),
                                margin,
                                compute("greater", {ratios.chosen, ratios.rejected}),
                                policy.chosen,
                                policy.rejected};
  for (size_t index = 0; index < std::size(metrics); ++index) {
    launch_("accumulate_sum", {metrics[index]}, {memory_.outputs.metrics[index].sum});
  }

  const Replies gradients = reply_gradients(margin);
  const auto& [chosen, rejected] = memory_.top.log_prob_gradients;
  launch_("segment_sum_grad", {gradients.chosen, memory_.inputs[names::kChosenRanges]}, {chosen});
  launch_("segment_sum_grad", {gradients.rejected, memory_.inputs[names::kRejectedRanges]},
          {rejected});
  launch_("add", {chosen, rejected}, {chosen});
  return chosen;
}

DpoLoss::Replies DpoLoss::sum_replies() {
  return {compute("segment_sum", {memory_.top.log_probs, memory_.inputs[names::kChosenRanges]}),
          compute("segment_sum", {memory_.top.log_probs, memory_.inputs[names::kRejectedRanges]})};
}

TensorView DpoLoss::pair_losses(const TensorView& margin, const TensorView& chosen) {
  const double smoothing = job_.label_smoothing;
  TensorView loss =
      times(compute("log_sigmoid", {margin}), -(1 - smoothing) * job_.pref_loss_ratio);
  if (smoothing != 0) {
    const TensorView swapped = compute("log_sigmoid", {times(margin, -1)});
    loss = compute("add", {loss, times(swapped, -smoothing * job_.pref_loss_ratio)});
  }
  if (job_.sft_loss_ratio != 0) {
    const TensorView scaled = times_input(chosen, names::kPairsPerChosenToken);
    loss = compute("add", {loss, times(scaled, -job_.sft_loss_ratio)});
  }
  return loss;
}

DpoLoss::Replies DpoLoss::reply_gradients(const TensorView& margin) {
  const double smoothing = job_.label_smoothing;
  const TensorView weight = compute("broadcast", {memory_.inputs[names::kPairWeight]});
  const TensorView seed = job_.fp16 ? times_input(weight, step_names::kLossScale) : weight;
  TensorView by_margin =
      compute("log_sigmoid_grad", {margin, times(seed, -(1 - smoothing) * job_.pref_loss_ratio)});
  if (smoothing != 0) {
    const TensorView by_swapped = compute(
        "log_sigmoid_grad", {times(margin, -1), times(seed, -smoothing * job_.pref_loss_ratio)});
    by_margin = compute("subtract", {by_margin, by_swapped});
  }
  Replies gradients = {times(by_margin, job_.beta), times(by_margin, -job_.beta)};
  if (job_.sft_loss_ratio != 0) {
    const TensorView by_sft =
        times_input(times(seed, -job_.sft_loss_ratio), names::kPairsPerChosenToken);
    gradients.chosen = compute("add", {gradients.chosen, by_sft});
  }
  return gradients;
}

TensorView DpoLoss::compute(const char* kernel, std::vector<TensorView> inputs,
                            std::vector<KernelAttribute> attributes) {
  const TensorView& result = memory_.pair_values.at(values_used_++);
  launch_(kernel, std::move(inputs), {result}, std::move(attributes));
  return result;
}

TensorView DpoLoss::times(const TensorView& values, double factor) {
  const TensorView result = compute("constant", {}, {{"value", factor}});
  launch_("multiply", {values, result}, {result});
  return result;
}

TensorView DpoLoss::times_input(const TensorView& values, const char* scalar) {
  return compute("multiply", {values, compute("broadcast", {memory_.inputs[scalar]})});
}

}  // namespace lockstep::manual

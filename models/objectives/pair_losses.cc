#include "models/objectives/pair_losses.h"

#include "models/registry.h"
#include "runtime/engine/batch.h"

namespace lockstep {
namespace {

Tensor square(Tensor x) { return x * x; }

// Its slope at 0 is 0.
Tensor positive_part(Tensor x) { return x * (x > constant_like(0, x)); }

Tensor sigmoid(Tensor x) { return exp(log_sigmoid(x)); }

Tensor smoothed_sigmoid_loss(const LossKeys& job, Tensor logit) {
  const double smoothing = job.label_smoothing;
  const Tensor loss = log_sigmoid(logit) * (-(1 - smoothing) * job.pref_loss_ratio);
  return smoothing == 0 ? loss : loss + log_sigmoid(-logit) * (-smoothing * job.pref_loss_ratio);
}

Tensor kto_pair_loss(const LossKeys& job, Tensor chosen, Tensor rejected) {
  Graph& graph = chosen.graph();
  graph.declare_counts(batch_names::kFilledCounts);
  const Tensor whole_row =
      graph.row_input(batch_names::kPairRange, {1, 2}, batch_names::kFilledCounts);
  const Tensor pairs = segment_sum(constant_like(1, chosen), whole_row);
  const auto baseline = [&](Tensor ratios) {
    return segment_spread(positive_part(segment_sum(ratios, whole_row) / pairs), whole_row, ratios);
  };
  // 1 - σ(x) = σ(-x)
  const Tensor of_chosen = sigmoid((baseline(rejected) - chosen) * job.beta);
  const Tensor of_rejected = sigmoid((rejected - baseline(chosen)) * job.beta);
  return (of_chosen + of_rejected) * 0.5;
}

// Terms with a gradient stand in statements of their own, which fixes the order in which their
// gradients add up.
Tensor unsmoothed_loss(const LossKeys& job, Tensor a, Tensor b, Tensor margin) {
  const std::string& type = job.loss_type;
  const double target = 1 / (2 * job.beta);
  if (type == "hinge") {
    return positive_part(-margin + 1);
  }
  if (type == "ipo") {
    return square(a - b + -target);
  }
  if (type == "dpop") {
    return -log_sigmoid(margin - positive_part(-a) * (job.beta * job.dpop_lambda));
  }
  if (type == "sppo_hard") {
    const Tensor of_chosen = square(a + -target);
    return of_chosen + square(b + target);
  }
  if (type == "nca_pair") {
    const Tensor attraction = log_sigmoid(a * job.beta);
    const Tensor of_chosen = log_sigmoid(a * -job.beta);
    const Tensor of_rejected = log_sigmoid(b * -job.beta);
    return (of_chosen + of_rejected) * -0.5 - attraction;
  }
  if (type == "kto_pair") {
    return kto_pair_loss(job, a, b);
  }
  const Tensor chosen_odds = a - log_complement(a);
  const Tensor rejected_odds = b - log_complement(b);
  return -log_sigmoid(chosen_odds - rejected_odds);
}

}  // namespace

Tensor pair_losses(const Job& job, const Replies& ratios, Tensor margin) {
  if (job.has_own_loss()) {
    return own_pair_loss(job)(job, ratios) * job.pref_loss_ratio;
  }
  if (job.loss_type == "sigmoid" || job.loss_type == "simpo") {
    return smoothed_sigmoid_loss(job,
                                 job.loss_type == "simpo" ? margin + -job.simpo_gamma : margin);
  }
  return unsmoothed_loss(job, ratios.chosen, ratios.rejected, margin) * job.pref_loss_ratio;
}

}  // namespace lockstep

#include "models/objectives/dpo.h"

#include "common/step_names.h"
#include "runtime/train/preference_batch.h"

namespace lockstep {
namespace {

namespace names = batch_names;

// A value for each pair's two replies.
struct Replies {
  Tensor chosen;
  Tensor rejected;
};

struct Inputs {
  TokenBatch tokens;
  Replies ranges;
};

Inputs declare_inputs(Graph& graph, const BatchShape& shape) {
  for (const char* counts : {names::kTokenCounts, names::kLabelCounts, names::kPairCounts}) {
    graph.declare_counts(counts);
  }
  const auto row = [&](const char* name, const char* counts) {
    return graph.row_input(name, {shape.row_length}, counts);
  };
  const auto ranges = [&](const char* name) {
    return graph.row_input(name, {shape.most_pairs, 2}, names::kPairCounts);
  };
  return {
      {row(names::kTokenIds, names::kTokenCounts), row(names::kPositions, names::kTokenCounts),
       row(names::kKeyLimits, names::kTokenCounts), row(names::kLabelPlaces, names::kLabelCounts),
       row(names::kLabelIds, names::kLabelCounts)},
      {ranges(names::kChosenRanges), ranges(names::kRejectedRanges)}};
}

Replies log_probs(const LanguageModel& model, const Inputs& inputs) {
  const Tensor per_label = model.label_log_probs(inputs.tokens);
  return {segment_sum(per_label, inputs.ranges.chosen),
          segment_sum(per_label, inputs.ranges.rejected)};
}

Tensor pair_losses(Graph& graph, const Job& job, Tensor margin, Tensor chosen_log_probs) {
  const double smoothing = job.label_smoothing;
  Tensor loss = log_sigmoid(margin) * (-(1 - smoothing) * job.pref_loss_ratio);
  if (smoothing != 0) {
    loss = loss + log_sigmoid(margin * -1) * (-smoothing * job.pref_loss_ratio);
  }
  if (job.sft_loss_ratio != 0) {
    // Scaled so that the mean over pairs is the mean over chosen tokens.
    const Tensor scale = graph.scalar_input(names::kPairsPerChosenToken);
    loss = loss + chosen_log_probs * scale * -job.sft_loss_ratio;
  }
  return loss;
}

}  // namespace

void add_dpo_objective(Graph& graph, const LanguageModel& model, const Job& job,
                       const Layout& layout) {
  const Graph::Scope scope(graph, "dpo");
  const Inputs inputs = declare_inputs(graph, batch_shape(job, layout));

  // The reference goes first, so that its activations are gone before the policy's pile up.
  std::optional<Replies> reference;
  if (!job.reference_free) {
    graph.with_frozen_weights([&] { reference = log_probs(model, inputs); });
  }
  const Replies policy = log_probs(model, inputs);
  const Replies ratios =
      reference ? Replies{policy.chosen - reference->chosen, policy.rejected - reference->rejected}
                : policy;
  const Tensor margin = (ratios.chosen - ratios.rejected) * job.beta;
  const Tensor losses = pair_losses(graph, job, margin, policy.chosen);

  const auto report = [&](const char* name, Tensor terms) {
    graph.report(name, terms, names::kPairCounts);
  };
  report(step_names::kLoss, losses);
  report("rewards/chosen", ratios.chosen * job.beta);
  report("rewards/rejected", ratios.rejected * job.beta);
  report("rewards/margins", margin);
  report("rewards/accuracies", ratios.chosen > ratios.rejected);
  report("logps/chosen", policy.chosen);
  report("logps/rejected", policy.rejected);
  graph.minimize(losses, graph.scalar_input(names::kPairWeight));
}

}  // namespace lockstep

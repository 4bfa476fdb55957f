#include "models/objectives/dpo.h"

#include "common/step_names.h"
#include "models/objectives/pair_losses.h"
#include "models/objectives/token_inputs.h"

namespace lockstep {
namespace {

namespace names = batch_names;

struct Inputs {
  TokenBatch tokens;
  Replies ranges;
};

Inputs declare_inputs(Graph& graph, const BatchShape& shape) {
  const TokenBatch tokens = declare_token_inputs(graph, shape);
  graph.declare_counts(names::kPairCounts);
  const auto ranges = [&](const char* name) {
    return graph.row_input(name, {shape.most_pairs, 2}, names::kPairCounts);
  };
  return {tokens, {ranges(names::kChosenRanges), ranges(names::kRejectedRanges)}};
}

struct LogProbs {
  Tensor chosen_sum;
  Replies scores;  // What the loss compares: sums, or means per token.
};

LogProbs log_probs(const LanguageModel& model, const Inputs& inputs, const Job& job) {
  const Tensor per_label = model.label_log_probs(inputs.tokens);
  const Replies sums = {segment_sum(per_label, inputs.ranges.chosen),
                        segment_sum(per_label, inputs.ranges.rejected)};
  if (job.loss_type != "ipo" && job.loss_type != "simpo" && job.loss_type != "or") {
    return {sums.chosen, sums};
  }
  const Tensor ones = constant_like(1, per_label);
  return {sums.chosen,
          {sums.chosen / segment_sum(ones, inputs.ranges.chosen),
           sums.rejected / segment_sum(ones, inputs.ranges.rejected)}};
}

}  // namespace

void add_dpo_objective(Graph& graph, const LanguageModel& model, const Job& job,
                       const Layout& layout) {
  const Graph::Scope scope(graph, "dpo");
  const Inputs inputs = declare_inputs(graph, batch_shape(job, layout));

  // The reference goes first, so that its activations are gone before the policy's pile up.
  std::optional<Replies> reference;
  if (!job.reference_free) {
    graph.with_frozen_weights([&] { reference = log_probs(model, inputs, job).scores; });
  }
  const auto [chosen_sum, policy] = log_probs(model, inputs, job);
  const Replies ratios =
      reference ? Replies{policy.chosen - reference->chosen, policy.rejected - reference->rejected}
                : policy;
  const Tensor margin = (ratios.chosen - ratios.rejected) * job.beta;
  Tensor losses = pair_losses(job, ratios, margin);
  if (job.sft_loss_ratio != 0) {
    // Scaled so that the mean over pairs is the mean over chosen tokens.
    const Tensor scale = graph.scalar_input(names::kPairsPerChosenToken);
    losses = losses + chosen_sum * scale * -job.sft_loss_ratio;
  }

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

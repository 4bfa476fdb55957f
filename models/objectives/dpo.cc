#include "models/objectives/dpo.h"

#include "common/step_names.h"
#include "models/objectives/pair_losses.h"
#include "models/objectives/token_inputs.h"
#include "runtime/engine/batch.h"

namespace lockstep {
namespace {

namespace names = batch_names;

Replies declare_ranges(Graph& graph, const BatchShape& shape, const std::string& prefix) {
  const auto ranges = [&](const char* name) {
    return graph.row_input(prefix + name, {shape.most_pairs, 2}, names::kPairCounts);
  };
  return {ranges(names::kChosenRanges), ranges(names::kRejectedRanges)};
}

Replies sum_replies(Tensor per_label, const Replies& ranges) {
  return {segment_sum(per_label, ranges.chosen), segment_sum(per_label, ranges.rejected)};
}

// A row's sums are either computed or known from an earlier epoch, and the other is zero.
Replies reference_sums(Graph& graph, const LanguageModel& model, const BatchShape& shape) {
  std::optional<Replies> sums;
  graph.with_reference_weights([&] {
    const TokenBatch tokens = declare_token_inputs(graph, shape, names::kOfReference);
    const Tensor per_label = model.label_log_probs(tokens);
    const Replies computed =
        sum_replies(per_label, declare_ranges(graph, shape, names::kOfReference));
    graph.record(computed.chosen, computed.rejected,
                 graph.row_input(names::kRecordPlaces, {shape.most_pairs}, names::kPairCounts));
    const auto known = [&](const char* name) {
      return graph.float_row_input(name, {shape.most_pairs}, names::kPairCounts);
    };
    sums = {computed.chosen + known(names::kKnownChosen),
            computed.rejected + known(names::kKnownRejected)};
  });
  return *sums;
}

}  // namespace

void add_dpo_objective(Graph& graph, const LanguageModel& model, const Job& job,
                       const Layout& layout) {
  const Graph::Scope scope(graph, "dpo");
  const BatchShape shape = batch_shape(job, layout);
  const TokenBatch tokens = declare_noisy_inputs(graph, shape);
  graph.declare_counts(names::kPairCounts);
  const Replies ranges = declare_ranges(graph, shape, "");

  // The reference goes first, so that its activations are gone before the policy's pile up.
  std::optional<Replies> reference;
  if (!job.reference_free) {
    reference = reference_sums(graph, model, shape);
  }
  const Tensor per_label = model.label_log_probs(tokens);
  Replies policy = sum_replies(per_label, ranges);
  const Tensor chosen_sum = policy.chosen;
  if (job.loss_type == "ipo" || job.loss_type == "simpo" || job.loss_type == "or") {
    const Replies lengths = sum_replies(constant_like(1, per_label), ranges);
    const auto per_token = [&](const Replies& sums) {
      return Replies{sums.chosen / lengths.chosen, sums.rejected / lengths.rejected};
    };
    policy = per_token(policy);
    reference = reference ? std::optional(per_token(*reference)) : std::nullopt;
  }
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

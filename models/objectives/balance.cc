#include "models/objectives/balance.h"

#include "common/step_names.h"
#include "frontend/experts.h"
#include "frontend/functions.h"

namespace lockstep {

// An example's loss is E Σ fₑ pₑ. Only pₑ has a slope, and it is a sum over the example's tokens.
// So each token has a term of its own, and no float is summed across tokens.
void add_balance_loss(Graph& graph, const BatchShape& shape, double weight) {
  if (!graph.router_totals) {
    return;
  }
  namespace names = batch_names;
  const Graph::Scope scope(graph, "balance");
  const auto [probabilities, choices, layers, choices_a_token] = *graph.router_totals;
  const Tensor ends = graph.row_input(names::kExampleEnds, {shape.row_length}, names::kTokenCounts);
  const Tensor counts = detach(example_sum(choices, ends));
  // The example's positions in all routed layers.
  const Tensor routed = sum(counts) * static_cast<double>(layers) / choices_a_token;
  const Tensor shares = detach(counts / square(routed) * static_cast<double>(last_size(counts)));
  const Tensor terms = squeeze(sum(probabilities * shares));
  graph.report(step_names::kBalanceLoss, terms, names::kExamples);
  if (weight > 0) {
    graph.minimize(terms * weight, graph.scalar_input(names::kExampleWeight));
  }
  report_expert_loads(graph);
}

}  // namespace lockstep

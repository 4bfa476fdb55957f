#include "models/objectives/next_token.h"

#include "common/step_names.h"
#include "models/objectives/token_inputs.h"
#include "models/registry.h"
#include "runtime/engine/batch.h"

namespace lockstep {

void add_next_token_objective(Graph& graph, const LanguageModel& model, const Job& job,
                              const Layout& layout) {
  const Graph::Scope scope(graph, job.task);
  const Tensor log_probs =
      model.label_log_probs(declare_noisy_inputs(graph, batch_shape(job, layout)));
  const Tensor losses = job.has_own_loss() ? own_token_loss(job)(job, log_probs) : -log_probs;
  graph.report(step_names::kLoss, losses, batch_names::kLabelCounts);
  graph.report(step_names::kAccuracy, label_hits(log_probs), batch_names::kLabelCounts);
  graph.minimize(losses, graph.scalar_input(batch_names::kLabelWeight));
}

}  // namespace lockstep

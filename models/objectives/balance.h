// The balance loss of a mixture of experts, which joins the loss of any objective.
#pragma once

#include "frontend/graph.h"
#include "runtime/abi/batch_inputs.h"

namespace lockstep {

// Reports the mean over the step's examples of transformers' load-balancing loss, and adds `weight`
// times that to the loss. It does nothing for a model that has routed no token.
void add_balance_loss(Graph& graph, const BatchShape& shape, double weight);

}  // namespace lockstep

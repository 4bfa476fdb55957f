#pragma once

#include "models/language_model.h"
#include "runtime/train/batch.h"

namespace lockstep {

// The inputs that every objective has.
inline TokenBatch declare_token_inputs(Graph& graph, const BatchShape& shape) {
  namespace names = batch_names;
  graph.declare_counts(names::kTokenCounts);
  graph.declare_counts(names::kLabelCounts);
  const auto row = [&](const char* name, const char* counts) {
    return graph.row_input(name, {shape.row_length}, counts);
  };
  return {row(names::kTokenIds, names::kTokenCounts), row(names::kPositions, names::kTokenCounts),
          row(names::kKeyLimits, names::kTokenCounts),
          row(names::kLabelPlaces, names::kLabelCounts),
          row(names::kLabelIds, names::kLabelCounts)};
}

}  // namespace lockstep

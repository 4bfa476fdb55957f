#pragma once

#include "models/language_model.h"
#include "runtime/abi/batch_inputs.h"

namespace lockstep {

// The inputs that every objective has, under names that start with `prefix`. They have no noise.
inline TokenBatch declare_token_inputs(Graph& graph, const BatchShape& shape,
                                       const std::string& prefix = "") {
  namespace names = batch_names;
  graph.declare_counts(prefix + names::kTokenCounts);
  graph.declare_counts(prefix + names::kLabelCounts);
  const auto whole_row = [&](const char* name, const char* counts) {
    const bool has_labels = std::string_view(counts) == names::kLabelCounts;
    return graph.row_input(prefix + name, {has_labels ? shape.label_room() : shape.row_length},
                           prefix + counts);
  };
  const auto row = [&](const char* name, const char* counts) {
    return graph.share_blocks(whole_row(name, counts));
  };
  return {row(names::kTokenIds, names::kTokenCounts),
          row(names::kPositions, names::kTokenCounts),
          whole_row(names::kKeyLimits, names::kTokenCounts),
          row(names::kLabelPlaces, names::kLabelCounts),
          row(names::kLabelIds, names::kLabelCounts),
          std::nullopt,
          shape.row_length - shape.filling};
}

inline Tensor declare_label_records(Graph& graph, const BatchShape& shape) {
  return graph.share_blocks(
      graph.row_input(batch_names::kLabelRecords, {shape.label_room()}, batch_names::kLabelCounts));
}

// For the model that is trained.
inline TokenBatch declare_noisy_inputs(Graph& graph, const BatchShape& shape) {
  TokenBatch batch = declare_token_inputs(graph, shape);
  graph.noise = batch.noise =
      graph.row_input(batch_names::kNoise, {shape.row_length}, batch_names::kTokenCounts);
  return batch;
}

}  // namespace lockstep

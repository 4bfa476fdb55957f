// All that the kernels of a rowwise call are specialized on. The number of groups is not part of
// it, so that tensors of several widths share them.
#pragma once

#include <optional>

#include "runtime/device/rowwise_call.h"

namespace lockstep::cuda {

struct TensorForm {
  ElementType type = ElementType::kFloat32;
  bool is_aligned = true;  // It starts on a multiple of 16 bytes.

  auto operator<=>(const TensorForm&) const = default;
};

struct CallForm {
  static CallForm of(const KernelCall& call);

  // `expression`, for `merged` groups at once.
  rowwise::Expression merged_expression() const;

  std::shared_ptr<const rowwise::Expression> expression;
  // A pointwise expression takes a pack of its groups as one, if a token has only whole packs.
  int64_t merged = 1;
  absl::InlinedVector<TensorForm, rowwise::kMostTensors> tensors;  // Inputs, and then results.
  // For a weight's gradient, what its contributions are added as: kInt64 or kFloat32.
  std::optional<ElementType> total_type;

  bool operator<(const CallForm& other) const;
};

// The expression's inputs, and then its results unless they are contributions.
absl::InlinedVector<const TensorView*, rowwise::kMostTensors> tensors_of(const KernelCall& call);

}  // namespace lockstep::cuda

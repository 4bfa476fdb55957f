// The tensors of a `rowwise` or `rowwise_weight_grad` call, as every device reads them.
#pragma once

#include "runtime/device/kernel_call.h"

namespace lockstep {

inline constexpr char kRowwise[] = "rowwise";
// Each group of each token makes one contribution: the expression's only result. If the sum has
// just the result's width, all groups add to the same elements.
inline constexpr char kRowwiseWeightGrad[] = "rowwise_weight_grad";

struct RowwiseCall {
  explicit RowwiseCall(const KernelCall& call)
      : expression(*call.expression),
        inputs(std::span(call.inputs).first(expression.inputs().size())),
        is_weight_gradient(call.kernel == kRowwiseWeightGrad),
        results(std::span(call.outputs).first(is_weight_gradient ? 0 : call.outputs.size())),
        tokens(is_weight_gradient ? inputs.back() : call.outputs.front()),
        groups(tokens.width() / (is_weight_gradient ? expression.inputs().back().width
                                                    : expression.result_width(0))) {}

  const rowwise::Expression& expression;
  // The expression's. For a weight's gradient, the last one is of the kind kToken.
  std::span<const TensorView> inputs;
  bool is_weight_gradient;
  std::span<const TensorView> results;  // None for a weight's gradient.
  // It has the rows, tokens and live counts of all tensors that are not weights.
  const TensorView& tokens;
  int64_t groups;
};

}  // namespace lockstep

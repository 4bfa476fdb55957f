#include "runtime/cuda/rowwise/form.h"

#include <tuple>

#include "common/check.h"
#include "runtime/cuda/rowwise/arguments.h"
#include "runtime/device/update_rules.h"
#include "runtime/rowwise/builder.h"

namespace lockstep::cuda {

static_assert(generated::kMostTensors == rowwise::kMostTensors);

CallForm CallForm::of(const KernelCall& call) {
  constexpr uintptr_t kVectorBytes = 16;
  const RowwiseCall parts(call);
  CallForm form = {call.expression};
  if (parts.groups % generated::kPackSize == 0 && parts.expression.is_pointwise()) {
    form.merged = generated::kPackSize;
  }
  for (const TensorView* tensor : tensors_of(call)) {
    const bool is_aligned = reinterpret_cast<uintptr_t>(tensor->data) % kVectorBytes == 0;
    form.tensors.push_back({tensor->type, is_aligned});
  }
  if (parts.is_weight_gradient) {
    const bool is_fixed_point = GradientRule::sum_of(call).type == ElementType::kInt64;
    form.total_type = is_fixed_point ? ElementType::kInt64 : ElementType::kFloat32;
  }
  return form;
}

rowwise::Expression CallForm::merged_expression() const {
  if (merged == 1) {
    return *expression;
  }
  rowwise::Builder builder;
  std::vector<rowwise::Value> inputs;
  for (const rowwise::Node& input : expression->inputs()) {
    inputs.push_back(builder.input(input.op, is_grouped(input.op) ? merged : 1));
  }
  rowwise::Built built = builder.finish(builder.splice(*expression, inputs, merged));
  LOCKSTEP_CHECK(built.inputs.size() == inputs.size());
  return std::move(built.expression);
}

bool CallForm::operator<(const CallForm& other) const {
  return std::tie(expression, merged, tensors, total_type) <
         std::tie(other.expression, other.merged, other.tensors, other.total_type);
}

absl::InlinedVector<const TensorView*, rowwise::kMostTensors> tensors_of(const KernelCall& call) {
  const RowwiseCall parts(call);
  absl::InlinedVector<const TensorView*, rowwise::kMostTensors> tensors;
  for (const TensorView& input : parts.inputs) {
    tensors.push_back(&input);
  }
  if (!parts.is_weight_gradient) {
    for (const TensorView& output : call.outputs) {
      tensors.push_back(&output);
    }
  }
  return tensors;
}

}  // namespace lockstep::cuda

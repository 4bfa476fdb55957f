// Linear layers. Weights are [outputs, inputs], as checkpoints store them.
#include "runtime/cuda/kernels/kernels.h"

namespace lockstep::cuda {
namespace {

Operand tokens_of(const TensorView& activation, LiveRun run) {
  return token_rows(activation, 0).from(run.offset, 0);
}

// The inputs are the activations, and then as many weights.
template <bool kIsGradient>
void apply_weights(Queue& queue, const KernelCall& call) {
  const size_t siblings = call.inputs.size() / 2;
  for (const LiveRun run : token_runs(call.outputs[0])) {
    absl::InlinedVector<ProductTerm, 4> terms;
    for (size_t sibling = 0; sibling < siblings; ++sibling) {
      const TensorView& input = call.inputs[sibling];
      const Operand weight = weight_rows(call.inputs[siblings + sibling]);
      terms.push_back(
          {tokens_of(input, run), kIsGradient ? weight : weight.transposed(), input.width()});
    }
    multiply(queue, {.rows = run.count,
                     .columns = call.outputs[0].width(),
                     .terms = {terms.data(), terms.size()},
                     .grains = call.integer("grains"),
                     .result = tokens_of(call.outputs[0], run),
                     .right_is_depth_major = kIsGradient});
  }
}

// The weights need not lie side by side, so each is a product of its own.
void linears(Queue& queue, const KernelCall& call) {
  for (size_t sibling = 0; sibling < call.outputs.size(); ++sibling) {
    apply_weights<false>(queue, {"linear",
                                 {call.inputs[0], call.inputs[1 + sibling]},
                                 {call.outputs[sibling]},
                                 call.attributes});
  }
}

void linear_weight_grad(Queue& queue, const KernelCall& call) {
  const TensorView& gradient = call.inputs[0];
  const TensorView& input = call.inputs[1];
  const TensorView& sum = GradientRule::sum_of(call);
  for (const LiveRun run : token_runs(input)) {
    // In fixed point each row is a contribution of its own.
    const int64_t size = sum.type == ElementType::kInt64 ? input.shape[1] : run.count;
    for (int64_t done = 0; done < run.count; done += size) {
      const LiveRun part = {run.offset + done, std::min(size, run.count - done)};
      const ProductTerm term = {tokens_of(gradient, part).transposed(), tokens_of(input, part),
                                part.count};
      multiply(queue, {.rows = gradient.width(),
                       .columns = input.width(),
                       .terms = {&term, 1},
                       .result = weight_rows(sum),
                       .is_added = true,
                       .rule = GradientRule::of(call),
                       .left_is_depth_major = true,
                       .right_is_depth_major = true});
    }
  }
}

}  // namespace

KernelTable linear_kernels() {
  return {{"linear", apply_weights<false>},
          {"linears", linears},
          {"linear_input_grad", apply_weights<true>},
          {"linear_weight_grad", linear_weight_grad}};
}

}  // namespace lockstep::cuda

// Linear layers. Weights are [outputs, inputs], as checkpoints store them.
#include "runtime/cpu/kernels/kernels.h"
#include "runtime/cpu/matrix_product.h"

namespace lockstep::cpu {
namespace {

void multiply_into_row(Workers& workers, const KernelCall& call, int64_t row,
                       std::span<const ProductTerm> terms) {
  const TensorView& result = call.outputs[0];
  multiply(workers, {.rows = result.live_tokens(row),
                     .columns = result.width(),
                     .terms = terms,
                     .grains = call.integer("grains"),
                     .result = token_rows(result, row)});
}

void linear(Workers& workers, const KernelCall& call) {
  const TensorView& input = call.inputs[0];
  for (int64_t row = 0; row < input.rows(); ++row) {
    const ProductTerm term = {token_rows(input, row), weight_rows(call.inputs[1]).transposed(),
                              input.width()};
    multiply_into_row(workers, call, row, {&term, 1});
  }
}

void linear_input_grad(Workers& workers, const KernelCall& call) {
  const size_t siblings = call.inputs.size() / 2;
  for (int64_t row = 0; row < call.outputs[0].rows(); ++row) {
    absl::InlinedVector<ProductTerm, 4> terms;
    for (size_t sibling = 0; sibling < siblings; ++sibling) {
      const TensorView& gradient = call.inputs[sibling];
      const TensorView& weight = call.inputs[siblings + sibling];
      terms.push_back({token_rows(gradient, row), weight_rows(weight), gradient.width()});
    }
    multiply_into_row(workers, call, row, {terms.data(), terms.size()});
  }
}

void linear_weight_grad(Workers& workers, const KernelCall& call) {
  const TensorView& gradient = call.inputs[0];
  const TensorView& input = call.inputs[1];
  const GradientSum sum(call);
  for (int64_t row = 0; row < input.rows(); ++row) {
    const ProductTerm term = {token_rows(gradient, row).transposed(), token_rows(input, row),
                              input.live_tokens(row)};
    sum.report(multiply(workers, {.rows = gradient.width(),
                                  .columns = input.width(),
                                  .terms = {&term, 1},
                                  .sum = sum.from(0)}));
  }
}

}  // namespace

KernelTable linear_kernels() {
  return {{"linear", linear},
          {"linear_input_grad", linear_input_grad},
          {"linear_weight_grad", linear_weight_grad}};
}

}  // namespace lockstep::cpu

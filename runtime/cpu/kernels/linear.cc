// Linear layers. Weights are [outputs, inputs], as checkpoints store them.
#include "runtime/cpu/kernels/kernels.h"
#include "runtime/cpu/matrix_product.h"
#include "runtime/device/blocks.h"

namespace lockstep::cpu {
namespace {

Product product_into_row(const KernelCall& call, const TensorView& result, int64_t row,
                         std::span<const ProductTerm> terms) {
  return {.rows = result.live_tokens(row),
          .columns = result.width(),
          .terms = terms,
          .grains = call.integer("grains"),
          .result = token_rows(result, row)};
}

// Serves `linears` too, which has a result for each of several weights.
void linear(Workers& workers, const KernelCall& call) {
  const TensorView& input = call.inputs[0];
  absl::InlinedVector<ProductTerm, 16> terms(call.outputs.size() * input.rows());
  absl::InlinedVector<Product, 16> products;
  for (size_t sibling = 0; sibling < call.outputs.size(); ++sibling) {
    for (int64_t row = 0; row < input.rows(); ++row) {
      ProductTerm& term = terms[products.size()];
      term = {token_rows(input, row), weight_rows(call.inputs[1 + sibling]).transposed(),
              input.width()};
      products.push_back(product_into_row(call, call.outputs[sibling], row, {&term, 1}));
    }
  }
  multiply(workers, products);
}

void linear_input_grad(Workers& workers, const KernelCall& call) {
  const size_t siblings = call.inputs.size() / 2;
  const TensorView& result = call.outputs[0];
  absl::InlinedVector<ProductTerm, 16> terms(siblings * result.rows());
  absl::InlinedVector<Product, 16> products;
  for (int64_t row = 0; row < result.rows(); ++row) {
    const std::span own = std::span(terms).subspan(row * siblings, siblings);
    for (size_t sibling = 0; sibling < siblings; ++sibling) {
      const TensorView& gradient = call.inputs[sibling];
      own[sibling] = {token_rows(gradient, row), weight_rows(call.inputs[siblings + sibling]),
                      gradient.width()};
    }
    products.push_back(product_into_row(call, result, row, own));
  }
  multiply(workers, products);
}

// In fixed point each block is a contribution of its own. A float gradient gets their sum.
void linear_weight_grad(Workers& workers, const KernelCall& call) {
  const TensorView& gradient = call.inputs[0];
  const TensorView& input = call.inputs[1];
  absl::InlinedVector<ProductTerm, 16> terms;
  for_each_block(call, input, input.shape[1], [&](TokenSpan block) {
    terms.push_back({token_rows(gradient, block.row).from(block.first, 0).transposed(),
                     token_rows(input, block.row).from(block.first, 0), block.count});
  });
  const GradientRows sum = GradientSum(call).from(0);
  if (!terms.empty()) {
    multiply(workers, {.rows = gradient.width(),
                       .columns = input.width(),
                       .terms = terms,
                       .sum = sum,
                       .adds_terms_apart = sum.type == ElementType::kInt64});
  }
}

}  // namespace

KernelTable linear_kernels() {
  return {{"linear", linear},
          {"linears", linear},
          {"linear_input_grad", linear_input_grad},
          {"linear_weight_grad", linear_weight_grad}};
}

}  // namespace lockstep::cpu

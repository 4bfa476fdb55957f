#include "runtime/cuda/kernels/product.h"

#include "runtime/cuda/kernels/hopper/hopper.h"

namespace lockstep::cuda {

int64_t left_stride(const Product& product, const ProductTerm& term) {
  return product.left_is_depth_major ? term.left.column_stride : term.left.row_stride;
}

int64_t right_stride(const Product& product, const ProductTerm& term) {
  return product.right_is_depth_major ? term.right.row_stride : term.right.column_stride;
}

bool has_aligned_rows(const Operand& operand, int64_t stride) {
  return reinterpret_cast<uintptr_t>(operand.data) % sizeof(uint4) == 0 &&
         stride * element_bytes(operand.type) % sizeof(uint4) == 0;
}

bool has_aligned_operands(const Product& product) {
  return std::ranges::all_of(product.terms, [&](const ProductTerm& term) {
    return has_aligned_rows(term.left, left_stride(product, term)) &&
           has_aligned_rows(term.right, right_stride(product, term)) &&
           (product.grains == 1 || has_aligned_rows(term.left, term.depth / product.grains));
  });
}

void multiply(Queue& queue, std::span<const Product> products) {
  absl::InlinedVector<Product, 4> for_hopper;
  for (const Product& product : products) {
    if (product.rows == 0 || product.columns == 0 ||
        (queue.library != nullptr && queue.library->try_to_multiply(queue, product))) {
      continue;
    }
    if (queue.uses_hopper && hopper::takes(product)) {
      for_hopper.push_back(product);
    } else {
      multiply_with_reference(queue, product);
    }
  }
  if (!for_hopper.empty()) {
    hopper::multiply(queue, {for_hopper.data(), for_hopper.size()});
  }
}

}  // namespace lockstep::cuda

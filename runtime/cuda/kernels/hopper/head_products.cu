// The head's products, whose logits never leave the registers.
#include "runtime/cuda/kernels/hopper/product.cuh"

namespace lockstep::cuda::hopper {

void launch_head_products(Queue& queue, std::span<const Product> products) {
  if (products.front().logits.kind == LogitWork::kStatistics) {
    launch_with_chosen_tiling<Form::kStatistics>(queue, products);
  } else if (products.front().logits.kind == LogitWork::kNone) {
    launch_with_chosen_tiling<Form::kContinued>(queue, products);
  } else {
    launch_with_chosen_tiling<Form::kLogitGradients>(queue, products);
  }
}

}  // namespace lockstep::cuda::hopper

// The products of linear layers.
#include "runtime/cuda/kernels/hopper/product.cuh"

namespace lockstep::cuda::hopper {

void launch_chains(Queue& queue, std::span<const Product> products) {
  if (products.front().left_is_depth_major) {
    launch_with_chosen_tiling<Form::kWeightGradient>(queue, products);
  } else if (products.front().right_is_depth_major) {
    launch_with_chosen_tiling<Form::kInputGradient>(queue, products);
  } else {
    launch_with_chosen_tiling<Form::kForward>(queue, products);
  }
}

void launch_trees(Queue& queue, std::span<const Product> products) {
  using Shape = ProductShape<1, 128, false, true>;
  with_half_type(products.front().terms.front().left.type, [&](auto element) {
    if (products.front().right_is_depth_major) {
      launch_products<decltype(element), Form::kInputGradient, Shape>(queue, products);
    } else {
      launch_products<decltype(element), Form::kForward, Shape>(queue, products);
    }
  });
}

}  // namespace lockstep::cuda::hopper

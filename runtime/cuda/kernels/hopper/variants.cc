// Which tiles each kernel uses, and the others that a benchmark may try. None changes a bit.
#include "runtime/cuda/kernels/hopper/dispatch.h"

namespace lockstep::cuda {
namespace hopper {
namespace {

struct ProductVariant {
  TileVariant label;
  ProductChoice choice;
};

// Those that can be persistent, in the order of AttentionPass.
constexpr const char* kAttentionKernels[] = {"attention", "attention_query_grad"};

std::vector<ProductVariant> product_variants() {
  std::vector<ProductVariant> variants;
  for (const std::string kernel :
       {"linear", "linear_input_grad", "linear_weight_grad", "head_statistics"}) {
    for (const auto& [tiling, name] : {std::pair(Tiling::kTogether128x256, "128x256"),
                                       {Tiling::kTogether256x128, "256x128"},
                                       {Tiling::kInTurns128x128, "128x128-in-turns"}}) {
      for (const int band : {4, 8, 16}) {
        variants.push_back(
            {{kernel, kernel + "-" + name + "-band" + std::to_string(band)}, {tiling, band}});
      }
    }
  }
  return variants;
}

std::string persistent_name(const std::string& kernel) { return kernel + "-persistent"; }

std::string kernel_of(const Product& product) {
  if (is_of_head(product)) {
    return "head_statistics";
  }
  if (product.left_is_depth_major) {
    return "linear_weight_grad";
  }
  return product.right_is_depth_major ? "linear_input_grad" : "linear";
}

}  // namespace

ProductChoice choice_for(const Queue& queue, const Product& product) {
  if (!queue.variant.empty()) {
    static const std::vector<ProductVariant> variants = product_variants();
    for (const ProductVariant& variant : variants) {
      if (variant.label.name == queue.variant && variant.label.kernel == kernel_of(product)) {
        return variant.choice;
      }
    }
  }
  // Wide tiles load a quarter less, but the tensor cores wait while one is finished.
  const bool has_long_finish = product.left_is_depth_major || is_of_head(product);
  return {has_long_finish ? Tiling::kInTurns128x128 : Tiling::kTogether128x256, 8};
}

// Packed rows make tasks unequal, and the hardware hands blocks to whichever multiprocessor is
// free.
AttentionChoice choice_for(const Queue& queue, AttentionPass pass) {
  return {!queue.variant.empty() && pass != AttentionPass::kKeyGradient &&
          queue.variant == persistent_name(kAttentionKernels[static_cast<int>(pass)])};
}

}  // namespace hopper

std::vector<TileVariant> tile_variants() {
  std::vector<TileVariant> variants;
  for (const hopper::ProductVariant& variant : hopper::product_variants()) {
    variants.push_back(variant.label);
  }
  for (const char* kernel : hopper::kAttentionKernels) {
    variants.push_back({kernel, hopper::persistent_name(kernel)});
  }
  return variants;
}

}  // namespace lockstep::cuda

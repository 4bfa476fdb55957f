#include "runtime/device/load.h"

namespace lockstep {
namespace {

// The products with a weight that a kernel makes for each token. The head's backward pass makes
// the logits again.
int weight_products(const std::string& kernel) {
  if (kernel == "head_grad") {
    return 3;
  }
  return kernel == "linear" || kernel == "linears" || kernel == "linear_input_grad" ||
                 kernel == "head_statistics"
             ? 1
             : 0;
}

// The products with a head that it makes for each visible pair. Both gradients make the scores and
// their gradients again.
int attention_products(const std::string& kernel) {
  if (kernel == "attention") {
    return 2;
  }
  if (kernel == "attention_query_grad") {
    return 3;
  }
  return kernel == "attention_key_value_grad" ? 4 : 0;
}

double flops_of(const std::string& kernel, const KernelExtents& extents) {
  const auto tokens = [&] {
    return extents.inputs[0].elements() / static_cast<double>(extents.inputs[0].shape[2]);
  };
  if (kernel == "linear_weight_grad") {
    return 2 * tokens() * extents.outputs[0].elements();
  }
  if (const int products = attention_products(kernel)) {
    const Shape& query = extents.inputs[0].shape;
    return 2.0 * products * extents.row_scale * extents.visible * element_count(query) * query[1];
  }
  double flops = 0;
  if (const int products = weight_products(kernel)) {
    for (const Extent& input : extents.inputs) {
      const bool is_weight = !input.is_ragged && input.shape.size() == 2;
      flops += is_weight ? 2 * products * tokens() * input.elements() : 0;
    }
  }
  return flops;
}

}  // namespace

Load load_of(const std::string& kernel, const KernelExtents& extents) {
  // These two touch only their tokens' entries of the table.
  if (kernel == "embedding") {
    return {0, extents.outputs[0].bytes(), extents.outputs[0].bytes()};
  }
  if (kernel == "embedding_grad") {
    const double sums = extents.inputs[1].elements() * element_bytes(extents.outputs[0].type);
    return {0, extents.inputs[1].bytes() + sums, sums};
  }
  Load load = {.flops = flops_of(kernel, extents), .is_attention = attention_products(kernel) > 0};
  for (const Extent& input : extents.inputs) {
    load.read_bytes += input.bytes();
  }
  for (const Extent& output : extents.outputs) {
    // A product adds to its weight's gradient once for each row.
    const double passes =
        load.flops > 0 && output.is_updated ? extents.row_scale * extents.inputs[0].shape[0] : 1;
    load.written_bytes += passes * output.bytes();
    load.read_bytes += output.is_updated ? passes * output.bytes() : 0;
  }
  return load;
}

}  // namespace lockstep

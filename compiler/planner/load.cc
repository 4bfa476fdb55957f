#include "compiler/planner/load.h"

#include "runtime/train/batch.h"

namespace lockstep::planner {
namespace {

struct Sizes {
  const RowFill& fill;
  double row_scale;

  double live_bytes(const plan::Buffer& buffer) const {
    const double share = buffer.live() == batch_names::kLabelCounts ? fill.labels : fill.tokens;
    return static_cast<double>(bytes_of(buffer)) * (buffer.live().empty() ? 1 : share * row_scale);
  }
  double live_elements(const plan::Buffer& buffer) const {
    return live_bytes(buffer) / static_cast<double>(element_bytes(element_type_of(buffer)));
  }
  double rows(const plan::Buffer& buffer) const {
    return static_cast<double>(buffer.shape(0)) * row_scale;
  }
};

// The products with a weight that a kernel makes for each token. The head's backward pass makes
// the logits again.
int weight_products(const std::string& kernel) {
  if (kernel == "head_grad") {
    return 3;
  }
  return kernel == "linear" || kernel == "linear_input_grad" || kernel == "head_statistics" ? 1 : 0;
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

double flops_of(const plan::Instruction& instruction, const Sizes& sizes) {
  const auto tokens = [&] {
    return sizes.live_elements(instruction.inputs(0)) /
           static_cast<double>(instruction.inputs(0).shape(2));
  };
  if (instruction.op() == "linear_weight_grad") {
    return 2 * tokens() * sizes.live_elements(instruction.outputs(0));
  }
  if (const int products = attention_products(instruction.op())) {
    const plan::Buffer& query = instruction.inputs(0);
    return 2.0 * products * sizes.rows(query) * sizes.fill.visible * query.shape(1) *
           query.shape(1) * query.shape(2);
  }
  double flops = 0;
  if (const int products = weight_products(instruction.op())) {
    for (const plan::Buffer& input : instruction.inputs()) {
      const bool is_weight = input.live().empty() && input.shape_size() == 2;
      flops += is_weight ? 2 * products * tokens() * sizes.live_elements(input) : 0;
    }
  }
  return flops;
}

}  // namespace

Load load_of(const plan::Instruction& instruction, const RowFill& fill, double row_scale) {
  const Sizes sizes = {fill, row_scale};
  // These two touch only their tokens' entries of the table.
  if (instruction.op() == "embedding") {
    return {0, sizes.live_bytes(instruction.outputs(0)), sizes.live_bytes(instruction.outputs(0))};
  }
  if (instruction.op() == "embedding_grad") {
    const double sums = sizes.live_elements(instruction.inputs(1)) *
                        element_bytes(element_type_of(instruction.outputs(0)));
    return {0, sizes.live_bytes(instruction.inputs(1)) + sums, sums};
  }
  Load load = {.flops = flops_of(instruction, sizes),
               .is_attention = attention_products(instruction.op()) > 0};
  for (const plan::Buffer& input : instruction.inputs()) {
    load.read_bytes += sizes.live_bytes(input);
  }
  for (const plan::Buffer& output : instruction.outputs()) {
    // A product adds to its weight's gradient once for each row.
    const double passes =
        load.flops > 0 && output.is_updated() ? sizes.rows(instruction.inputs(0)) : 1;
    load.written_bytes += passes * sizes.live_bytes(output);
    load.read_bytes += output.is_updated() ? passes * sizes.live_bytes(output) : 0;
  }
  return load;
}

}  // namespace lockstep::planner

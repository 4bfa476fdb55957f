#include "frontend/lora.h"

#include <cmath>

#include "common/step_names.h"

namespace lockstep {
namespace {

constexpr size_t kOutputs = 0;
constexpr size_t kInputs = 1;

// The deviation is that of PEFT's uniform distribution.
ParameterOptions options_of_down(int64_t rank, int64_t inputs) {
  return {.shape = {rank, inputs},
          .deviation = 1 / std::sqrt(3 * inputs),
          .is_adapter = true,
          .whole_dimension = kOutputs};
}

void split_like(const Parameter& weight, size_t dimension, Parameter& parameter) {
  if (weight.split() && weight.split()->dimension == dimension) {
    parameter.set_split(*weight.split());
  }
}

}  // namespace

LowRankAdapter::LowRankAdapter(const Module& owner, const std::vector<Parameter*>& weights,
                               const LoraOptions& options)
    : options_(options),
      down_(owner, "lora_A.weight",
            options_of_down(options.rank, weights.front()->options().shape[kInputs])) {
  split_like(*weights.front(), kInputs, down_);
  for (const Parameter* weight : weights) {
    const std::string part =
        weights.size() > 1 ? absl::StrCat(step_names::kPartMark, up_.size()) : "";
    up_.emplace_back(owner, "lora_B.weight" + part,
                     ParameterOptions{.shape = {weight->options().shape[kOutputs], options.rank},
                                      .is_adapter = true,
                                      .whole_dimension = kInputs});
    split_like(*weight, kOutputs, up_.back());
  }
}

std::vector<Tensor> LowRankAdapter::add_to(std::vector<Tensor> products, Tensor input) const {
  Graph& graph = input.graph();
  if (graph.uses_reference() && options_.is_new) {
    return products;
  }
  const Tensor kept =
      dropout(input, {graph.uses_reference() ? std::nullopt : graph.noise, options_.dropout});
  // The scale goes where there are fewest features.
  const Tensor narrow = linear(kept, graph.weight(down_)) * options_.scale;
  for (size_t part = 0; part < products.size(); ++part) {
    products[part] = products[part] + linear(narrow, graph.weight(up_[part]));
  }
  return products;
}

}  // namespace lockstep

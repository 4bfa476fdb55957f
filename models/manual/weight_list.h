// Llama's weights, and how Megatron splits each.
#pragma once

#include "models/llama/config.h"
#include "runtime/device/tensor_view.h"

namespace lockstep::manual {

inline constexpr int kReplicated = -1;
inline constexpr size_t kWeightsPerLayer = 9;

struct WeightDescription {
  std::string name;
  Shape shape;
  int split_dimension = kReplicated;
  bool is_padded = false;
};

// In the order of their first use: the embedding, the layers, the final norm and an untied head.
std::vector<WeightDescription> list_weights(const llama::Config& config);

}  // namespace lockstep::manual

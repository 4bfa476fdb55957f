// LoRA: a linear layer's result gains scale × B × A × input, and only A and B are trained.
#pragma once

#include "frontend/module.h"

namespace lockstep {

struct LoraOptions {
  int64_t rank = 0;
  double scale = 1;
  double dropout = 0;
  // Then B is zeros at the start, and the reference model can do without the adapter.
  bool is_new = true;
};

class LowRankAdapter {
 public:
  // For the layer `owner`, whose weight may be fused from several. It splits as they do.
  LowRankAdapter(const Module& owner, const std::vector<Parameter*>& weights,
                 const LoraOptions& options);

  // `products` are the layer's own results for `input`, one for each of the weights.
  std::vector<Tensor> add_to(std::vector<Tensor> products, Tensor input) const;

 private:
  LoraOptions options_;
  Parameter down_;
  std::vector<Parameter> up_;
};

}  // namespace lockstep

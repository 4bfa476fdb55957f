#include "runtime/train/expert_metrics.h"

#include <algorithm>
#include <numeric>

#include "common/step_names.h"

namespace lockstep {

void add_balance_loss(double weight, const std::string& prefix, Json& line) {
  if (weight > 0) {
    const double balance = line.value(prefix + step_names::kBalanceLoss, 0.0);
    Json& loss = line[prefix + step_names::kLoss];
    loss = loss.get<double>() + weight * balance;
  }
}

void add_expert_loads(std::span<const std::vector<int64_t>> loads, Json& line) {
  if (loads.empty()) {
    return;
  }
  double imbalance = 0;
  int64_t idle = 0;
  for (const std::vector<int64_t>& layer : loads) {
    const int64_t total = std::max<int64_t>(std::reduce(layer.begin(), layer.end()), 1);
    imbalance = std::max(imbalance,
                         static_cast<double>(std::ranges::max(layer) * std::ssize(layer)) / total);
    idle += std::ranges::count(layer, 0);
  }
  line["experts/imbalance"] = imbalance;
  line["experts/idle"] = idle;
}

}  // namespace lockstep

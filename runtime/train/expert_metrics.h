// What a mixture of experts adds to a line of metrics.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/io/json.h"

namespace lockstep {

// The two are means over different counts, so the step sums them apart. `prefix` starts both names.
void add_balance_loss(double weight, const std::string& prefix, Json& line);

// `loads` has the tokens of each expert, by layer.
void add_expert_loads(std::span<const std::vector<int64_t>> loads, Json& line);

}  // namespace lockstep

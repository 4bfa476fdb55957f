// Says how a model splits, apart from the model. Whatever a plan leaves out, propagation fills in,
// and any plan gives the same bits.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "frontend/module.h"
#include "runtime/io/json.h"

namespace lockstep {

// Splits a linear layer's outputs, or an embedding's width.
struct ColWiseParallel {
  bool gather_output = false;
};

// Splits a linear layer's inputs, or an embedding's vocabulary.
struct RowWiseParallel {
  bool is_input_parallel = true;
};

struct PlanEntry {
  // A regular expression for the whole name of a module, or of its weight.
  std::string pattern;
  std::variant<ColWiseParallel, RowWiseParallel> plan;
};

struct ParallelConfig {
  std::vector<PlanEntry> mp_config;
};

// Annotates the model. Refuses a pattern that matches nothing. Where two entries split one weight
// differently the first wins, and the result has a remark that says so.
absl::StatusOr<std::vector<std::string>> parallelize(Module& model, const ParallelConfig& config);

// Reads a job's `parallelize` key. Errors leave the place to the caller.
absl::StatusOr<ParallelConfig> parse_parallel_config(const Json& json);

}  // namespace lockstep

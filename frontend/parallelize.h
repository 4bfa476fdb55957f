// Says how a model splits, apart from the model. Whatever a plan leaves out, propagation fills in,
// and any plan gives the same bits.
#pragma once

#include <array>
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

// Activations are split by token after this module.
struct SequenceParallelBegin {};
// They are whole again from its input on.
struct SequenceParallelEnd {};
// Both, for this module alone: its input is split by token, and its output is gathered.
struct SequenceParallelEnable {};
// A hole in such a region: its input is gathered, and its output is split again.
struct SequenceParallelDisable {};

// Dimension 0 is the rows, 1 the tokens and 2 the features.
inline Placement Shard(size_t dimension) { return {Placement::kSplit, dimension}; }
inline Placement Replicate() { return {Placement::kReplicated}; }

// For the module's first argument.
struct PrepareLayerInput {
  Placement placement;
};

struct PrepareLayerOutput {
  Placement placement;
};

using ModulePlan = std::variant<ColWiseParallel, RowWiseParallel, SequenceParallelBegin,
                                SequenceParallelEnd, SequenceParallelEnable,
                                SequenceParallelDisable, PrepareLayerInput, PrepareLayerOutput>;

// In the order of the variant.
inline constexpr std::array<const char*, std::variant_size_v<ModulePlan>> kPlanNames = {
    "ColWiseParallel",     "RowWiseParallel",        "SequenceParallelBegin",
    "SequenceParallelEnd", "SequenceParallelEnable", "SequenceParallelDisable",
    "PrepareLayerInput",   "PrepareLayerOutput"};

struct PlanEntry {
  // A regular expression for the whole name of a module, or of its weight.
  std::string pattern;
  ModulePlan plan;
};

enum class SplitPoint { BEGINNING, END };

struct PipelineConfig {
  // Each module that a pattern matches has a boundary between chunks on that side.
  using Points = std::vector<std::pair<std::string, SplitPoint>>;

  // Or the name of a module whose children are spread over the chunks, or the number of layers
  // in each chunk. An empty name spreads the model's layers.
  std::variant<std::string, Points, std::vector<int64_t>> split_spec;
};

struct DataParallelConfig {
  std::optional<int64_t> sharding_level;  // The ZeRO stage, from 0 to 3.
};

struct ParallelConfig {
  std::vector<PlanEntry> mp_config;
  // More entries, for a job that sets sequence_parallel.
  std::vector<PlanEntry> sp_config;
  PipelineConfig pp_config;
  DataParallelConfig dp_config;
  bool is_automatic = false;  // The compiler will split the weights.
};

// Annotates the model for the layout's tensor axis. Refuses a pattern that matches nothing. Where
// two entries split one weight differently the first wins, and the result has a remark that says
// so. It also sets the pipeline's split points.
absl::StatusOr<std::vector<std::string>> parallelize(Module& model, const ParallelConfig& config,
                                                     const Layout& layout = {});

// Reads a job's `parallelize` key. Each part that it has replaces that of `config`. Errors leave
// the place to the caller.
absl::StatusOr<ParallelConfig> parse_parallel_config(const Json& json, ParallelConfig config = {});

}  // namespace lockstep

// From a job whose layout is settled to its plan.
#pragma once

#include "runtime/abi/plan.pb.h"
#include "runtime/engine/engine.h"

namespace lockstep {

// The last two hold no gradients and no optimizer. Their step only gives log-probabilities.
enum class Purpose { kTraining, kScoring, kGeneration };

struct BuildOptions {
  // If set, gets the IR before the first pass and after each, as numbered .mlir files.
  std::filesystem::path dump_folder;
  // A plan that is only priced can do without, and is made in much less time.
  bool verifies_each_pass = false;
  std::vector<std::string>* remarks = nullptr;
  bool is_plain = false;  // As in CompileOptions.
  Purpose purpose = Purpose::kTraining;
};

// The step alone: without its evaluation, and not yet through the plan's verifier.
absl::StatusOr<plan::Plan> build_plan(const Job& job, const BuildOptions& options = {});

// What can be said of a job's model and plan before a layout is chosen.
struct ModelOutline {
  Json config;
  HeadCounts heads;
  int64_t vocabulary = 0;
  int64_t layers = 0;
  int64_t parameters_per_layer = 0;
  std::optional<int64_t> sharding_level;
  int64_t chunks = 0;   // If the job or the model's plan fixes the boundaries between them.
  int64_t experts = 0;  // What divides those of every layer.
};

absl::StatusOr<ModelOutline> outline_model(const KeyGroups<ModelKeys, LayoutKeys>& job);

}  // namespace lockstep

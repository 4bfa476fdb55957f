// From a job to a plan, and to a program that the trainer runs.
#pragma once

#include <ostream>

#include "compiler/build_plan.h"

namespace lockstep {

struct CompileOptions {
  std::ostream& remarks;
  // If set, gets the IR before the first pass and after each, as numbered .mlir files.
  std::filesystem::path dump_folder;
  // Leaves out the model's own plan and every fusion. Neither may change a bit, so a plain step on
  // one device is what all others are held against.
  bool is_plain = false;
  Purpose purpose = Purpose::kTraining;
};

// Reads the model's config, but no weights and no data. Both let the planner settle what the job
// leaves to it.
absl::StatusOr<plan::Plan> compile(const Job& given, const CompileOptions& options);

// For the job's engine: compiled, or the manual trainer.
absl::StatusOr<Program> make_program(const Job& given, const CompileOptions& options);

}  // namespace lockstep

#pragma once

#include "runtime/report/finished_run.h"
#include "runtime/train/trainer.h"

namespace lockstep {

// Trains the job three times, in folders under its output_dir: hand-parallel and compiled on its
// layout, and compiled on one device. Fails, naming the first step and tensor, if they differ.
// `options.before_update` reaches only the compiled run on the job's layout.
absl::Status check_parity(const Job& job, const TrainingOptions& options,
                          const std::filesystem::path& report = {});

// Prints a comparison's verdict or returns its failure, and writes the page if `report` is given.
absl::Status announce(const absl::StatusOr<std::string>& verdict, std::span<const FinishedRun> runs,
                      std::ostream& log, const std::filesystem::path& report);

}  // namespace lockstep

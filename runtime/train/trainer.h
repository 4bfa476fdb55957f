// The training loop, which is the same for every engine and layout.
#pragma once

#include <ostream>

#include "runtime/engine/cluster.h"

namespace lockstep {

struct TrainingOptions {
  std::ostream& log;
  bool log_is_terminal = false;
  // Called on each rank once a step's gradients are summed, before the update. `step` is from 1.
  std::function<absl::Status(int64_t step, Rank&)> before_update;
  // False keeps the steps out of a log that is not a terminal.
  bool logs_steps = true;
  // True lets the signals of stop_signal.h save a checkpoint and end the run.
  bool stops_on_signal = false;
};

// Reads the data and weights, resumes if there is a checkpoint, trains, evaluates, and writes the
// output folder. Every refusal comes before the folder is touched.
absl::Status train(const Program& program, const TrainingOptions& options);

}  // namespace lockstep

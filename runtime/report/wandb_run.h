// A run's metrics for Weights & Biases, through its own client in Python.
#pragma once

#include <filesystem>
#include <memory>
#include <ostream>

#include "runtime/job/job.h"

namespace lockstep {

class PythonWorker;

// Does nothing unless report_to names wandb and this is the first process. No fault of it ends a
// training run: it warns once, and reports no more.
class WandbRun {
 public:
  WandbRun(const Job& job, const std::filesystem::path& folder, std::ostream& log);
  WandbRun(const WandbRun&) = delete;
  WandbRun& operator=(const WandbRun&) = delete;
  // Marks the run as failed, unless it has finished.
  ~WandbRun();

  // A line of metrics.jsonl. It does not wait for the network.
  void add(const Json& line);
  void finish(const Json& summary);

 private:
  void call(const char* function, Json arguments);
  void give_up(const absl::Status& cause);

  std::ostream& log_;
  std::unique_ptr<PythonWorker> worker_;
};

}  // namespace lockstep

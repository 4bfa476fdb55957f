// A Python process that answers calls. python/lockstep_worker/serving.py is the other end.
#pragma once

#include <memory>
#include <string>
#include <utility>

#include "common/status.h"
#include "runtime/io/json.h"

namespace lockstep {

// One thread uses it at a time.
class PythonWorker {
 public:
  // Serves the functions of lockstep_worker.`module`. `need` says in a message what Python is for,
  // as in "pairs.parquet: reading Parquet".
  static absl::StatusOr<std::unique_ptr<PythonWorker>> start(const std::string& module,
                                                             const std::string& need);

  PythonWorker(const PythonWorker&) = delete;
  PythonWorker& operator=(const PythonWorker&) = delete;
  // Waits for the process, which ends when its calls do.
  ~PythonWorker();

  // `arguments` is an object of keyword arguments. Python's Refusal becomes ours.
  absl::StatusOr<Json> call(const std::string& function, Json arguments);
  // The same, but after `seconds` it kills the process and gives a DeadlineExceededError.
  absl::StatusOr<Json> call(const std::string& function, Json arguments, double seconds);

 private:
  PythonWorker(std::string need, int process, int socket)
      : need_(std::move(need)), process_(process), socket_(socket) {}

  absl::Status explain_its_end();

  std::string need_;
  int process_;  // Zero once it has ended.
  int socket_;
};

}  // namespace lockstep

// Python processes for threads that call at once. One starts whenever all the others are busy.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "runtime/python/worker.h"

namespace lockstep {

class WorkerPool {
 public:
  // Each process first gets the call load(**`settings`). The rest is as in PythonWorker::start().
  WorkerPool(std::string module, std::string need, Json settings)
      : module_(std::move(module)), need_(std::move(need)), settings_(std::move(settings)) {}

  absl::StatusOr<Json> call(const std::string& function, Json arguments);

 private:
  absl::StatusOr<std::unique_ptr<PythonWorker>> take();

  const std::string module_;
  const std::string need_;
  const Json settings_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<PythonWorker>> idle_;
};

}  // namespace lockstep

#include "runtime/python/worker_pool.h"

namespace lockstep {

absl::StatusOr<Json> WorkerPool::call(const std::string& function, Json arguments) {
  ASSIGN_OR_RETURN(std::unique_ptr<PythonWorker> worker, take());
  // After an error the process may be gone, so it is not used again.
  ASSIGN_OR_RETURN(Json result, worker->call(function, std::move(arguments)));
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(worker));
  return result;
}

absl::StatusOr<std::unique_ptr<PythonWorker>> WorkerPool::take() {
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    std::unique_ptr<PythonWorker> worker = std::move(idle_.back());
    idle_.pop_back();
    return worker;
  }
  ASSIGN_OR_RETURN(std::unique_ptr<PythonWorker> worker, PythonWorker::start(module_, need_));
  RETURN_IF_ERROR(worker->call("load", settings_).status());
  return worker;
}

}  // namespace lockstep

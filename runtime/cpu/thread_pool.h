#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace lockstep::cpu {

// Runs the tasks of one kernel at a time. The calling thread takes part as thread 0.
class ThreadPool {
 public:
  using Task = absl::FunctionRef<void(int64_t task, int thread)>;

  // Kernels are often shorter than a wake-up, so idle threads spin briefly if `may_spin`. That is
  // only right when every thread has a core. Throws std::system_error if a thread cannot start.
  ThreadPool(int threads, bool may_spin);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() { stop(); }

  int threads() const { return static_cast<int>(helpers_.size()) + 1; }

  // Returns when all tasks are done. They start in order, each on whichever thread is free.
  void run(int64_t task_count, Task task);

 private:
  void stop();
  void serve(int thread);
  void take_tasks(int thread);
  void wait_for_change(const std::atomic<int64_t>& word, int64_t old_value) const;

  const bool may_spin_;
  const Task* task_ = nullptr;
  int64_t task_count_ = 0;
  std::atomic<bool> is_stopped_ = false;
  alignas(64) std::atomic<int64_t> unclaimed_ = 0;
  alignas(64) std::atomic<int64_t> unfinished_ = 0;
  alignas(64) std::atomic<int64_t> round_ = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace lockstep::cpu

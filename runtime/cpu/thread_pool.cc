#include "runtime/cpu/thread_pool.h"

#include <chrono>

namespace lockstep::cpu {

ThreadPool::ThreadPool(int threads, bool may_spin) : may_spin_(may_spin) {
  try {
    for (int thread = 1; thread < threads; ++thread) {
      helpers_.emplace_back([this, thread] { serve(thread); });
    }
  } catch (...) {
    // No destructor runs for the pool, and those of the threads would wait for ever.
    stop();
    throw;
  }
}

void ThreadPool::stop() {
  task_ = nullptr;
  ++round_;
  round_.notify_all();
}

void ThreadPool::run(int64_t task_count, Task task) {
  if (task_count <= 1 || helpers_.empty()) {
    for (int64_t index = 0; index < task_count; ++index) {
      task(index, 0);
    }
    return;
  }
  task_ = &task;
  task_count_ = task_count;
  next_task_ = 0;
  busy_helpers_ = static_cast<int>(helpers_.size());
  ++round_;
  round_.notify_all();
  take_tasks(0);
  for (int busy = busy_helpers_; busy != 0; busy = busy_helpers_) {
    wait_for_change(busy_helpers_, busy);
  }
}

void ThreadPool::serve(int thread) {
  int seen = 0;
  while (true) {
    wait_for_change(round_, seen);
    seen = round_;
    if (task_ == nullptr) {
      return;
    }
    take_tasks(thread);
    if (--busy_helpers_ == 0) {
      busy_helpers_.notify_one();
    }
  }
}

void ThreadPool::take_tasks(int thread) {
  for (int64_t index = next_task_++; index < task_count_; index = next_task_++) {
    (*task_)(index, thread);
  }
}

void ThreadPool::wait_for_change(const std::atomic<int>& word, int old_value) const {
  if (may_spin_) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::microseconds(300);
    while (word == old_value && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    }
  }
  word.wait(old_value);
}

}  // namespace lockstep::cpu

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
  is_stopped_ = true;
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
  unfinished_ = task_count;
  unclaimed_ = task_count;
  ++round_;
  round_.notify_all();
  take_tasks(0);
  // Only for those that took a task: a helper that has no core just now holds nobody up.
  for (int64_t rest = unfinished_; rest != 0; rest = unfinished_) {
    wait_for_change(unfinished_, rest);
  }
}

void ThreadPool::serve(int thread) {
  for (int64_t seen = 0;; take_tasks(thread)) {
    wait_for_change(round_, seen);
    seen = round_;
    if (is_stopped_) {
      return;
    }
  }
}

// A claim keeps its round from ending, and so makes it safe to read the round's task.
void ThreadPool::take_tasks(int thread) {
  for (int64_t rest = unclaimed_; rest > 0;) {
    if (unclaimed_.compare_exchange_weak(rest, rest - 1)) {
      (*task_)(task_count_ - rest, thread);
      if (--unfinished_ == 0) {
        unfinished_.notify_one();
      }
      rest = unclaimed_;
    }
  }
}

void ThreadPool::wait_for_change(const std::atomic<int64_t>& word, int64_t old_value) const {
  if (may_spin_) {
    // A virtual machine takes about this long to wake a core that it has put to sleep.
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(3);
    while (word == old_value && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::yield();
    }
  }
  word.wait(old_value);
}

}  // namespace lockstep::cpu

#pragma once

#include <mutex>
#include <vector>

#include "runtime/cuda/status.h"

namespace lockstep::cuda {

// Events of the current GPU. It grows only when more are in use than ever before.
class EventPool {
 public:
  EventPool() = default;
  EventPool(const EventPool&) = delete;
  EventPool& operator=(const EventPool&) = delete;

  ~EventPool() {
    for (cudaEvent_t event : all_) {
      ignore(cudaEventDestroy(event));
    }
  }

  absl::StatusOr<cudaEvent_t> record(cudaStream_t stream) {
    const std::lock_guard lock(mutex_);
    if (free_.empty()) {
      RETURN_IF_ERROR(grow());
    }
    RETURN_IF_FAILED(cudaEventRecord, free_.back(), stream);
    cudaEvent_t event = free_.back();
    free_.pop_back();
    return event;
  }

  // A wait that is already queued is not affected by the event's next use.
  void give_back(cudaEvent_t event) {
    const std::lock_guard lock(mutex_);
    free_.push_back(event);
  }

 private:
  absl::Status grow() {
    constexpr size_t kLeast = 256;
    for (size_t count = std::max(all_.size(), kLeast); count > 0; --count) {
      cudaEvent_t event = nullptr;
      RETURN_IF_FAILED(cudaEventCreateWithFlags, &event, cudaEventDisableTiming);
      all_.push_back(event);
      free_.push_back(event);
    }
    return absl::OkStatus();
  }

  std::mutex mutex_;
  std::vector<cudaEvent_t> all_;
  std::vector<cudaEvent_t> free_;
};

}  // namespace lockstep::cuda

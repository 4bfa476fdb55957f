#pragma once

#include <chrono>
#include <deque>

#include "runtime/cuda/event_pool.h"
#include "runtime/transport/transport.h"

namespace lockstep::cuda {

// One rank's communication that is queued and not yet over. An NCCL call whose peer is gone never
// completes and seldom fails, so only a deadline can tell.
class Watchdog {
 public:
  explicit Watchdog(std::chrono::seconds timeout) : timeout_(timeout) {}

  // Before the route's calls, which may themselves get stuck.
  void begin(const Route& route);
  // After them. The work is over once `stream` gets this far.
  absl::Status end(const Route& route, cudaStream_t stream);

  // Notes which work has ended. The GPU is current.
  absl::Status poll();
  // Fails if poll() has seen neither progress nor idleness for the whole timeout. It and the next
  // call no library, which might be stuck too.
  absl::Status check_deadline();
  // The oldest work on each stream, as clauses.
  std::string describe_waiting();

 private:
  using Clock = std::chrono::steady_clock;

  struct Waiting {
    std::string site;
    std::vector<int> ranks;
    cudaEvent_t done = nullptr;
  };

  const std::chrono::seconds timeout_;
  EventPool events_;
  std::mutex mutex_;
  std::array<std::deque<Waiting>, kStreamCount> waiting_;
  Clock::time_point last_progress_ = Clock::now();
};

}  // namespace lockstep::cuda

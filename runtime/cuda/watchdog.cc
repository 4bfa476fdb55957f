#include "runtime/cuda/watchdog.h"

#include <algorithm>

#include "absl/strings/str_join.h"

namespace lockstep::cuda {

void Watchdog::begin(const Route& route) {
  const std::lock_guard lock(mutex_);
  waiting_[static_cast<int>(route.stream)].push_back(
      {std::string(route.site), {route.ranks.begin(), route.ranks.end()}});
}

absl::Status Watchdog::end(const Route& route, cudaStream_t stream) {
  ASSIGN_OR_RETURN(cudaEvent_t done, events_.record(stream));
  const std::lock_guard lock(mutex_);
  waiting_[static_cast<int>(route.stream)].back().done = done;
  return absl::OkStatus();
}

absl::Status Watchdog::poll() {
  std::unique_lock lock(mutex_);
  for (std::deque<Waiting>& stream : waiting_) {
    while (!stream.empty() && stream.front().done != nullptr) {
      cudaEvent_t done = stream.front().done;
      lock.unlock();
      const cudaError_t state = cudaEventQuery(done);
      if (state == cudaSuccess) {
        events_.give_back(done);
      }
      lock.lock();
      if (state == cudaErrorNotReady) {
        break;
      }
      RETURN_IF_ERROR(checked(state, "the GPU"));
      stream.pop_front();
      last_progress_ = Clock::now();
    }
  }
  if (std::ranges::all_of(waiting_, &std::deque<Waiting>::empty)) {
    last_progress_ = Clock::now();
  }
  return absl::OkStatus();
}

absl::Status Watchdog::check_deadline() {
  const std::lock_guard lock(mutex_);
  return Clock::now() - last_progress_ < timeout_
             ? absl::OkStatus()
             : failure("no peer has answered for ", timeout_.count(), " s (ddp_timeout).");
}

std::string Watchdog::describe_waiting() {
  constexpr size_t kMostRanks = 16;
  const std::lock_guard lock(mutex_);
  std::string text;
  for (const std::deque<Waiting>& stream : waiting_) {
    if (!stream.empty()) {
      const std::span ranks = stream.front().ranks;
      absl::StrAppend(&text, "\n  It was waiting in ", stream.front().site, ", among ranks ",
                      absl::StrJoin(ranks.first(std::min(ranks.size(), kMostRanks)), ", "),
                      ranks.size() > kMostRanks ? " and more." : ".");
    }
  }
  return text;
}

}  // namespace lockstep::cuda

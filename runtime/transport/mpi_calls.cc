#include "runtime/transport/mpi_calls.h"

#include <chrono>
#include <mutex>
#include <thread>

namespace lockstep {

std::vector<MPI_Status> post_and_wait(absl::FunctionRef<void(MpiRequests&)> post) {
  constexpr int kEagerPolls = 200;
  constexpr std::chrono::microseconds kPause(50);
  static std::mutex mutex;
  std::unique_lock lock(mutex);
  MpiRequests requests;
  post(requests);
  std::vector<MPI_Status> statuses(requests.size());
  for (int64_t polls = 0;; ++polls) {
    int is_done = 0;
    MPI_Testall(static_cast<int>(requests.size()), requests.data(), &is_done, statuses.data());
    if (is_done != 0) {
      return statuses;
    }
    lock.unlock();
    if (polls < kEagerPolls) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kPause);
    }
    lock.lock();
  }
}

}  // namespace lockstep

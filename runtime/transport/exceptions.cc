#include "runtime/transport/exceptions.h"

#include <new>
#include <system_error>

namespace lockstep {

absl::Status failure_of(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return failure(
        "the process ran out of memory.\n  Raise its limit (`ulimit -v`, or the scheduler's), or "
        "lower devices, threads, per_device_train_batch_size or max_seq_len.");
  }
  if (const auto* system = dynamic_cast<const std::system_error*>(&error);
      system != nullptr && system->code() == std::errc::resource_unavailable_try_again) {
    return failure(
        "the process could not start a thread.\n  Raise its limits on memory and threads "
        "(`ulimit -v` and `-u`, or the scheduler's), or lower devices or threads.");
  }
  return failure("internal error: ", error.what());
}

}  // namespace lockstep

// Exceptions come only from libraries. They become failures, so that no rank is left waiting.
#pragma once

#include <exception>

#include "common/status.h"

namespace lockstep {

// With advice, if the process ran out of memory or threads.
absl::Status failure_of(const std::exception& error);

// `work` returns a Status or a StatusOr.
template <typename Work>
auto catching(Work work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::exception& error) {
    return failure_of(error);
  }
}

}  // namespace lockstep

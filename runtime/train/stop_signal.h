#pragma once

#include <array>
#include <csignal>

#include "common/status.h"

namespace lockstep {

// While it lives, a first SIGTERM, SIGINT or SIGUSR1 only asks for a stop. A second one of the same
// kind ends the process as usual. SIGPIPE is ignored, as Ctrl-C also ends the `tee` that takes the
// log.
class StopSignal {
 public:
  explicit StopSignal(bool is_enabled);
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;
  ~StopSignal();

  // Whether any process has had one. All processes ask at the same point.
  absl::StatusOr<bool> is_raised() const;

 private:
  static constexpr std::array kSignals = {SIGTERM, SIGINT, SIGUSR1};

  const bool is_enabled_;
  std::array<struct sigaction, kSignals.size()> earlier_{};
  sighandler_t earlier_for_pipes_;
};

}  // namespace lockstep

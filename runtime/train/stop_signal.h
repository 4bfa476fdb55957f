// Signals that would end a run before it has saved.
#pragma once

#include <csignal>
#include <map>

#include "common/status.h"

namespace lockstep {

// While it lives, the signals of terminals and schedulers only ask for a stop, and the first says
// so on standard error. SIGTERM or SIGINT, if it comes again after a second, ends the process.
class StopSignal {
 public:
  explicit StopSignal(bool is_enabled);
  StopSignal(const StopSignal&) = delete;
  StopSignal& operator=(const StopSignal&) = delete;
  ~StopSignal();

  // Whether any process has had one. All processes ask at the same point.
  absl::StatusOr<bool> is_raised() const;

 private:
  std::map<int, struct sigaction> earlier_;  // Of the signals that it handles.
};

// While it lives, a log that has lost its reader costs no work. Ctrl-C also ends a `tee`.
class BrokenPipeGuard {
 public:
  BrokenPipeGuard() = default;
  BrokenPipeGuard(const BrokenPipeGuard&) = delete;
  BrokenPipeGuard& operator=(const BrokenPipeGuard&) = delete;
  ~BrokenPipeGuard() { std::signal(SIGPIPE, earlier_); }

 private:
  const sighandler_t earlier_ = std::signal(SIGPIPE, SIG_IGN);
};

}  // namespace lockstep

#include "runtime/train/stop_signal.h"

#include <algorithm>
#include <atomic>

#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

std::atomic<bool> has_come = false;

}  // namespace

StopSignal::StopSignal(bool is_enabled)
    : is_enabled_(is_enabled), earlier_for_pipes_(std::signal(SIGPIPE, SIG_IGN)) {
  struct sigaction action = {};
  action.sa_handler = [](int /*signal*/) { has_come = true; };
  action.sa_flags = SA_RESTART | SA_RESETHAND;
  for (size_t index = 0; is_enabled && index < kSignals.size(); ++index) {
    sigaction(kSignals[index], &action, &earlier_[index]);
  }
}

StopSignal::~StopSignal() {
  std::signal(SIGPIPE, earlier_for_pipes_);
  for (size_t index = 0; is_enabled_ && index < kSignals.size(); ++index) {
    sigaction(kSignals[index], &earlier_[index], nullptr);
  }
}

absl::StatusOr<bool> StopSignal::is_raised() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   Processes::current().share(is_enabled_ && has_come ? "stop" : ""));
  return std::ranges::count(all, "stop") > 0;
}

}  // namespace lockstep

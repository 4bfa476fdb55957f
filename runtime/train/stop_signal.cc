#include "runtime/train/stop_signal.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <string_view>

#include <unistd.h>

#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

// python/lockstep_worker/reporting.py outlives the same ones.
constexpr std::array kSignals = {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU};
// `timeout` signals its child and then its whole group, and wrappers pass on what all have had.
constexpr std::chrono::seconds kSameSignal(1);

std::atomic<bool> has_come = false;
constinit std::array<std::atomic<Clock::time_point>, NSIG> first_times{};

// One write, so that the launcher keeps it in one piece.
void announce() {
  std::string_view text =
      "\nGot a signal: saving a checkpoint after this step, and then stopping.\n";
  // A terminal's line holds the progress, or ^C.
  text.remove_prefix(isatty(STDERR_FILENO) != 0 ? 0 : 1);
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
}

// The other signals repeat without meaning more: SIGXCPU comes every second.
void take(int signal) {
  const int earlier_error = errno;
  const Clock::time_point now = Clock::now();
  Clock::time_point first;
  if (!first_times[signal].compare_exchange_strong(first, now) && now - first > kSameSignal &&
      (signal == SIGTERM || signal == SIGINT)) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
  }
  if (!has_come.exchange(true) && Processes::current().index() == 0) {
    announce();
  }
  errno = earlier_error;
}

}  // namespace

StopSignal::StopSignal(bool is_enabled) {
  if (!is_enabled) {
    return;
  }
  struct sigaction action = {};
  action.sa_handler = take;
  action.sa_flags = SA_RESTART;
  for (const int signal : kSignals) {
    sigaction(signal, nullptr, &earlier_[signal]);
    const bool is_under_nohup = signal == SIGHUP && earlier_[signal].sa_handler == SIG_IGN;
    if (!is_under_nohup) {
      sigaction(signal, &action, nullptr);
    }
  }
}

// After a signal the handler stays, as its repeat may still be on the way.
StopSignal::~StopSignal() {
  for (const auto& [signal, action] : earlier_) {
    sigaction(signal, has_come ? nullptr : &action, nullptr);
  }
}

absl::StatusOr<bool> StopSignal::is_raised() const {
  ASSIGN_OR_RETURN(const std::vector<std::string> all,
                   Processes::current().share(!earlier_.empty() && has_come ? "stop" : ""));
  return std::ranges::count(all, "stop") > 0;
}

}  // namespace lockstep

#include "runtime/report/progress.h"

#include <cmath>

#include "absl/strings/str_format.h"

namespace lockstep {

Progress::~Progress() {
  if (rewrites_line_ && tokens_ > 0) {
    out_ << '\n';
  }
}

void Progress::finish_step(const Json& line, bool is_logged) {
  const int64_t step = line.at("step");
  seconds_ += line.at("step_seconds").get<double>();
  tokens_ += line.at("tokens").get<int64_t>();
  if (!rewrites_line_ && !is_logged && step != steps_) {
    return;
  }
  const int64_t left = std::llround(seconds_ / (step - steps_before_) * (steps_ - step));
  const Json& margin = member(line, "rewards/margins");
  const Json& reward = member(line, "reward");
  // A line that wraps could not be rewritten, so a narrow terminal is told to cut it off.
  out_ << (rewrites_line_ ? "\r\033[K\033[?7l" : "")
       << absl::StrFormat("step %d/%d  loss %.6f  grad_norm %.3g", step, steps_,
                          line.at("loss").get<double>(), line.at("grad_norm").get<double>())
       << (margin.is_number() ? absl::StrFormat("  margin %.3g", margin.get<double>()) : "")
       << (reward.is_number() ? absl::StrFormat("  reward %.3g", reward.get<double>()) : "")
       << absl::StrFormat("  %.0f tokens/s  %d:%02d:%02d left", tokens_ / seconds_, left / 3600,
                          left / 60 % 60, left % 60)
       << (rewrites_line_ ? "\033[?7h" : "\n") << std::flush;
}

void Progress::say(const std::string& text) {
  out_ << (rewrites_line_ ? "\r\033[K" : "") << text << "\n" << std::flush;
}

}  // namespace lockstep

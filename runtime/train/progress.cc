#include "runtime/train/progress.h"

#include <cmath>

#include "absl/strings/str_format.h"

namespace lockstep {

Progress::~Progress() {
  if (rewrites_line_ && tokens_ > 0) {
    out_ << '\n';
  }
}

void Progress::finish_step(int64_t step, double loss, int64_t tokens, double seconds,
                           bool is_logged) {
  seconds_ += seconds;
  tokens_ += tokens;
  if (!rewrites_line_ && !is_logged && step != steps_) {
    return;
  }
  const int64_t left = std::llround(seconds_ / (step - steps_before_) * (steps_ - step));
  out_ << (rewrites_line_ ? "\r\033[K" : "")
       << absl::StrFormat("step %d/%d  loss %.6f  %.0f tokens/s  %d:%02d:%02d left", step, steps_,
                          loss, tokens_ / seconds_, left / 3600, left / 60 % 60, left % 60)
       << (rewrites_line_ ? "" : "\n") << std::flush;
}

void Progress::say(const std::string& text) {
  out_ << (rewrites_line_ ? "\r\033[K" : "") << text << "\n" << std::flush;
}

}  // namespace lockstep

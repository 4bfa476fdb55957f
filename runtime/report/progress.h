#pragma once

#include <cstdint>
#include <ostream>
#include <string>

#include "runtime/io/json.h"

namespace lockstep {

// Shows the step, loss, gradient norm, DPO's margin, speed and time left: on one line that is
// rewritten, or else on a line for each logged step.
class Progress {
 public:
  Progress(std::ostream& out, int64_t steps_before, int64_t steps, bool rewrites_line)
      : out_(out), steps_before_(steps_before), steps_(steps), rewrites_line_(rewrites_line) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // `line` is the step's line of metrics.jsonl.
  void finish_step(const Json& line, bool is_logged);
  // A line that stays.
  void say(const std::string& text);

 private:
  std::ostream& out_;
  const int64_t steps_before_;
  const int64_t steps_;
  const bool rewrites_line_;
  double seconds_ = 0;
  int64_t tokens_ = 0;
};

}  // namespace lockstep

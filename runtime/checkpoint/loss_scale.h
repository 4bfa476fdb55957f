// The factor that lifts small gradients into the range of float16.
#pragma once

#include <algorithm>
#include <cstdint>

namespace lockstep {

class LossScale {
 public:
  explicit LossScale(double start, int64_t good_steps = 0)
      : value_(static_cast<float>(start)), good_steps_(good_steps) {}

  float value() const { return value_; }
  int64_t good_steps() const { return good_steps_; }

  void finish_step(bool overflowed) {
    good_steps_ = overflowed ? 0 : good_steps_ + 1;
    if (overflowed) {
      value_ = std::max(value_ / 2, kLowest);
    } else if (good_steps_ % kStepsToDouble == 0) {
      value_ = std::min(value_ * 2, kHighest);
    }
  }

  static constexpr float kLowest = 0x1p-24F;
  static constexpr float kHighest = 0x1p100F;

 private:
  static constexpr int64_t kStepsToDouble = 2000;

  float value_;
  int64_t good_steps_;
};

}  // namespace lockstep

// Which probabilities attention's dropout keeps. Both devices make the same choice.
#pragma once

#include "runtime/device/everywhere.h"
#include "runtime/device/kernel_call.h"
#include "runtime/rowwise/scalar_functions.h"

namespace lockstep {

class DropoutRule {
 public:
  // A call that has dropout has the noise as its last input.
  explicit DropoutRule(const KernelCall& call) {
    if (call.has("probability")) {
      noise_ = call.inputs.back().as<uint32_t>();
      site_ = static_cast<uint32_t>(call.integer("site"));
      threshold_ = rowwise::dropout_threshold(call.number("probability"));
      factor_ = rowwise::dropout_gain(call.number("probability"));
    }
  }

  LOCKSTEP_EVERYWHERE bool is_on() const { return noise_ != nullptr; }

  // The same rule, where tokens count from `token`.
  DropoutRule from(int64_t token) const {
    DropoutRule rule = *this;
    rule.noise_ += is_on() ? token : 0;
    return rule;
  }

  // What seeds the choices for one token, or one head of it. It is zero if nothing is dropped.
  LOCKSTEP_EVERYWHERE uint32_t seed(int64_t token, int64_t head = 0) const {
    return rowwise::dropout_seed(noise_[token], site_, static_cast<uint32_t>(head));
  }

  // What to multiply the probability of the key at `index` by.
  LOCKSTEP_EVERYWHERE float factor(uint32_t seed, int64_t index) const {
    return rowwise::dropout_factor(seed, static_cast<uint32_t>(index), threshold_, factor_);
  }

 private:
  const uint32_t* noise_ = nullptr;
  uint32_t site_ = 0;
  uint32_t threshold_ = 0;
  float factor_ = 1;
};

}  // namespace lockstep

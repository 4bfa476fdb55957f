// Which elements dropout keeps. Both devices make the same choice.
#pragma once

#include "runtime/device/everywhere.h"
#include "runtime/device/kernel_call.h"

namespace lockstep {

class DropoutRule {
 public:
  // A call that has dropout has the noise as its last input.
  explicit DropoutRule(const KernelCall& call) {
    if (call.has("probability")) {
      noise_ = call.inputs.back().as<uint32_t>();
      site_ = static_cast<uint32_t>(call.integer("site"));
      threshold_ = static_cast<uint32_t>(call.number("probability") * 0x1p32);
      factor_ = static_cast<float>(1 / (1 - call.number("probability")));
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
    const uint32_t salt = scramble(scramble(site_ + kStep) + static_cast<uint32_t>(head));
    return noise_[token] == 0 ? 0 : scramble(noise_[token] ^ salt) | 1;
  }

  // What to multiply the feature, or the probability of the key, at `index` by.
  LOCKSTEP_EVERYWHERE float factor(uint32_t seed, int64_t index) const {
    const bool is_dropped = scramble(seed + static_cast<uint32_t>(index) * kStep) < threshold_;
    const float if_on = is_dropped ? 0 : factor_;
    return seed == 0 ? 1 : if_on;
  }

 private:
  static constexpr uint32_t kStep = 0x9E3779B9;  // 2³² over the golden ratio.

  // The constants are those of MurmurHash3's finalizer.
  LOCKSTEP_EVERYWHERE static uint32_t scramble(uint32_t word) {
    word = (word ^ (word >> 16)) * 0x85EBCA6B;
    word = (word ^ (word >> 13)) * 0xC2B2AE35;
    return word ^ (word >> 16);
  }

  const uint32_t* noise_ = nullptr;
  uint32_t site_ = 0;
  uint32_t threshold_ = 0;
  float factor_ = 1;
};

}  // namespace lockstep

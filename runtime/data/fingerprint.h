// Tells data sets apart. It guards against mistakes, not against forgery.
#pragma once

#include <cstdint>
#include <span>

namespace lockstep {

// Checkpoints store the value, so it must stay the same on every machine and in every release.
class Fingerprint {
 public:
  void add(uint64_t number) {
    value_ = (value_ ^ number) * 0x9e3779b97f4a7c15;
    value_ ^= value_ >> 29;
  }

  void add_list(std::span<const int32_t> numbers) {
    add(numbers.size());
    for (const int32_t number : numbers) {
      add(static_cast<uint32_t>(number));
    }
  }

  uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 0x6c6f636b73746570;
};

}  // namespace lockstep

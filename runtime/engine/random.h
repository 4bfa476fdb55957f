// Random numbers that depend only on a key and an index, so that a shard can make its own.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string>

#include <xxhash.h>

namespace lockstep {

class RandomStream {
 public:
  RandomStream(uint64_t seed, const std::string& name)
      : key_(XXH3_64bits_withSeed(name.data(), name.size(), seed)) {}

  // The output function of SplitMix64, which is a bijection.
  static uint64_t mix(uint64_t word) {
    word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9;
    word = (word ^ (word >> 27)) * 0x94d049bb133111eb;
    return word ^ (word >> 31);
  }

  uint64_t bits(uint64_t index) const { return mix(key_ + index * 0x9e3779b97f4a7c15); }

  // Standard normal, by the Box-Muller transform.
  float normal(uint64_t index) const {
    const uint64_t word = bits(index);
    const float radius = (static_cast<float>(word >> 40) + 1) * 0x1p-24F;
    const float turn = static_cast<float>(word & 0xffffff) * 0x1p-24F;
    return std::sqrt(-2 * std::log(radius)) * std::cos(2 * std::numbers::pi_v<float> * turn);
  }

 private:
  uint64_t key_;
};

}  // namespace lockstep

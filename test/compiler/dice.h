// Seeded choices. The standard's distributions differ between libraries, and a draw must repeat.
#pragma once

#include <random>
#include <string>
#include <vector>

namespace lockstep::testing {

class Dice {
 public:
  explicit Dice(int seed) : generator_(seed) {}

  // From 1.
  int up_to(int most) { return 1 + static_cast<int>(generator_() % most); }
  bool chance(int one_in) { return up_to(one_in) == 1; }

  template <typename Value = std::string>
  Value one_of(const std::vector<Value>& values) {
    return values[up_to(static_cast<int>(values.size())) - 1];
  }

 private:
  std::mt19937 generator_;
};

}  // namespace lockstep::testing

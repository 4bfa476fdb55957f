// The exact minimum of a sum of costs that each depend on one or two discrete choices.
//
// Choices are eliminated one by one, always that with the fewest neighbours. A model's graph is a
// long chain with few tensors alive at once, so the time is linear in its length, where a general
// integer solver's would not be.
#pragma once

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"

namespace lockstep {

class DiscreteMinimum {
 public:
  // Returns its index. It has one value for each cost.
  int add_choice(std::vector<double> costs);
  void add_cost(int first, int second, absl::FunctionRef<double(int, int)> cost);

  // Each choice's value, or nothing if too many depend on each other.
  std::optional<std::vector<int>> solve() const;

  struct Term {
    std::vector<int> choices;
    std::vector<double> costs;  // The last choice varies fastest.
  };

 private:
  std::vector<int> sizes_;
  std::vector<Term> terms_;
};

}  // namespace lockstep

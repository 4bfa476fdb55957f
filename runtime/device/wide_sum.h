// An exact sum over the whole range of float32, and so one that has no order.
#pragma once

#include <array>
#include <cstdint>

#include "common/numerics.h"

namespace lockstep {

// Word i counts units of 2^(32 i - 184), and the last word counts terms that were not finite. A
// term adds less than 2^32 to a word and carries are put off, so that two sums merge by adding
// their words, as any integer all-reduce does. There is room for 2^31 terms.
struct WideSum {
  std::array<int64_t, kWideSumWords> words{};

  void add(float term);
  // Adds the squares of `count` fixed-point gradients, as one term.
  void add_squares(const int64_t* gradients, int64_t count);
  void merge(const WideSum& other);

  // NaN if any term was not finite.
  double value() const;
};

}  // namespace lockstep

// How every device draws a token from weights, which are exp(logit - the largest logit).
//
// The weights are added as integers, so the token does not depend on who adds which.
#pragma once

#include "runtime/device/everywhere.h"
#include "runtime/device/kernel_call.h"
#include "runtime/rowwise/scalar_functions.h"

namespace lockstep {

class TokenDraw {
 public:
  explicit TokenDraw(const KernelCall& call)
      : vocabulary(call.integer("vocabulary")),
        top_k_(call.integer("top_k")),
        top_p_(call.number("top_p")) {}

  // sum(first, end, term) gives the total of term(weight) over a range of the weights.
  template <typename Sum>
  LOCKSTEP_EVERYWHERE int32_t operator()(Sum sum, const int32_t* words) const {
    const float least = least_weight(sum);
    const auto mass = [=](float weight) { return mass_of(weight, least); };
    const uint64_t word =
        uint64_t{static_cast<uint32_t>(words[0])} << 32 | static_cast<uint32_t>(words[1]);
    const double share = top_k_ == 1 ? 0 : static_cast<double>(word >> 12) * 0x1p-52;
    auto target = static_cast<int64_t>(share * static_cast<double>(sum(0, vocabulary, mass)));
    int64_t first = 0;
    for (int64_t end = vocabulary; end - first > 1;) {
      const int64_t middle = (first + end) / 2;
      if (const int64_t before = sum(first, middle, mass); target < before) {
        end = middle;
      } else {
        target -= before;
        first = middle;
      }
    }
    return static_cast<int32_t>(first);
  }

  int64_t vocabulary;

 private:
  static constexpr float kSmallest = 0x1p-40F;

  // A weight that is not a number has none.
  LOCKSTEP_EVERYWHERE static int64_t mass_of(float weight, float least) {
    return static_cast<int64_t>(weight >= least ? weight * (1 / kSmallest) : 0);
  }

  // The largest weight from `least` to 1 that passes. Positive floats are in the order of their
  // bits.
  template <typename Test>
  LOCKSTEP_EVERYWHERE static float largest_passing(float least, Test passes) {
    unsigned low = rowwise::bits_of(least);
    for (unsigned high = rowwise::bits_of(1); low < high;) {
      const unsigned middle = low + (high - low + 1) / 2;
      if (passes(rowwise::float_of(middle))) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return rowwise::float_of(low);
  }

  // Top-k comes first, as in transformers. Tokens that tie with the last one kept are kept too.
  template <typename Sum>
  LOCKSTEP_EVERYWHERE float least_weight(Sum sum) const {
    float least = top_k_ == 1 ? 1 : kSmallest;
    if (top_k_ > 1) {
      least = largest_passing(least, [&](float bound) {
        return sum(0, vocabulary, [=](float weight) { return weight >= bound ? 1 : 0; }) >= top_k_;
      });
    }
    if (top_p_ >= 1) {
      return least;
    }
    const auto mass_from = [&](float bound) {
      return static_cast<double>(
          sum(0, vocabulary, [=](float weight) { return mass_of(weight, bound); }));
    };
    const double wanted = top_p_ * mass_from(least);
    return largest_passing(least, [&](float bound) { return mass_from(bound) >= wanted; });
  }

  int64_t top_k_;
  double top_p_;
};

}  // namespace lockstep

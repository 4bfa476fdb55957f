#include "runtime/device/wide_sum.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include <gtest/gtest.h>

namespace lockstep {
namespace {

double sum_of(const std::vector<float>& terms) {
  WideSum sum;
  for (const float term : terms) {
    sum.add(term);
  }
  return sum.value();
}

TEST(WideSumTest, IsExactInEveryOrderOverTheWholeRange) {
  using Limits = std::numeric_limits<float>;
  std::vector<float> terms = {-Limits::max(), -1, -Limits::denorm_min(), 0, 1, Limits::max()};
  do {
    ASSERT_EQ(sum_of(terms), -Limits::denorm_min());
  } while (std::ranges::next_permutation(terms).found);
}

TEST(WideSumTest, ATermThatIsNotFiniteSticks) {
  EXPECT_TRUE(std::isnan(sum_of({1, INFINITY, -INFINITY})));
  EXPECT_TRUE(std::isnan(sum_of({NAN, 2})));
}

TEST(WideSumTest, SquaresCarryPast128BitsAndMergeLikeOneSum) {
  const std::vector<int64_t> gradients(40, -(int64_t{1} << 62));
  WideSum whole;
  whole.add_squares(gradients.data(), 40);
  EXPECT_EQ(whole.value(), std::ldexp(40, 2 * (62 - kFixedPointBits)));

  WideSum first;
  WideSum second;
  first.add_squares(gradients.data(), 15);
  second.add_squares(gradients.data(), 25);
  first.merge(second);
  EXPECT_EQ(first.value(), whole.value());
}

}  // namespace
}  // namespace lockstep

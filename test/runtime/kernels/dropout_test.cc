#include <numeric>

#include <gtest/gtest.h>

#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {
namespace {

constexpr int64_t kTokens = 60;
constexpr int64_t kWidth = 1000;

HostTensor ones() { return floats({1, kTokens, kWidth}, std::vector<float>(kTokens * kWidth, 1)); }

// Token 0 has the word zero.
HostTensor drop(const HostTensor& input, int64_t site, int64_t shard = 0) {
  std::vector<int32_t> words(kTokens);
  std::iota(words.begin(), words.end(), 0);
  return run_kernel("dropout", {input, indices({1, kTokens}, words)}, {blank(input.shape)},
                    {{"probability", 0.2}, {"site", site}}, shard)[0];
}

TEST(DropoutTest, DropsItsShareAndScalesTheRest) {
  const HostTensor result = drop(ones(), 0);
  EXPECT_EQ(std::ranges::count(result.all().first(kWidth), 1.0F), kWidth);
  const std::span<float> rest = result.all().subspan(kWidth);
  EXPECT_NEAR(std::ranges::count(rest, 0.0F), 0.2 * rest.size(), 400);
  EXPECT_EQ(std::ranges::count(rest, 0.0F) + std::ranges::count(rest, 1.25F), rest.size());
}

TEST(DropoutTest, SitesTokensAndFeaturesAreIndependent) {
  const HostTensor first = drop(ones(), 0);
  const HostTensor second = drop(ones(), 1);
  const auto share_dropped_in_both = [&](const HostTensor& other, int64_t shift) {
    const int64_t count = (kTokens - 2) * kWidth;
    int64_t both = 0;
    for (int64_t index = kWidth; index < kWidth + count; ++index) {
      both += first.all()[index] == 0 && other.all()[index + shift] == 0 ? 1 : 0;
    }
    return static_cast<double>(both) / count;
  };
  EXPECT_NEAR(share_dropped_in_both(second, 0), 0.04, 0.004);
  EXPECT_NEAR(share_dropped_in_both(first, 1), 0.04, 0.004);
  EXPECT_NEAR(share_dropped_in_both(first, kWidth), 0.04, 0.004);
}

TEST(DropoutTest, AShardOfTheFeaturesGetsItsPartOfTheMask) {
  EXPECT_EQ(drop(slice(ones(), 2, 750, 250), 5, 3).bytes,
            slice(drop(ones(), 5), 2, 750, 250).bytes);
}

}  // namespace
}  // namespace lockstep::testing

#include "runtime/data/truncation.h"

#include <algorithm>
#include <array>
#include <numeric>

#include <gmock/gmock.h>

namespace lockstep {
namespace {

using ::testing::ElementsAre;

std::vector<int32_t> counting(int64_t length) {
  std::vector<int32_t> ids(length);
  std::iota(ids.begin(), ids.end(), 0);
  return ids;
}

std::array<size_t, 3> lengths_after(int prompt, int chosen, int rejected, int row, int limit) {
  PreferencePair pair{counting(prompt), counting(chosen), counting(rejected)};
  truncate_pair(pair, row, limit);
  return {pair.prompt.size(), pair.chosen.size(), pair.rejected.size()};
}

TEST(TruncationTest, LeavesAPairThatFitsEvenIfItsPromptIsOverTheLimit) {
  EXPECT_THAT(lengths_after(20, 7, 6, 32, 8), ElementsAre(20, 7, 6));
}

TEST(TruncationTest, CutsOnlyAsMuchOfThePromptAsItMust) {
  EXPECT_THAT(lengths_after(20, 10, 6, 32, 8), ElementsAre(17, 10, 6));
}

TEST(TruncationTest, ThenCutsRepliesInProportion) {
  EXPECT_THAT(lengths_after(20, 60, 30, 31, 8), ElementsAre(8, 16, 8));
  EXPECT_THAT(lengths_after(4, 1, 900, 32, 8), ElementsAre(4, 1, 28));
}

TEST(TruncationTest, KeepsTheEndOfThePromptAndTheStartOfEachReply) {
  PreferencePair pair{counting(5), counting(4), counting(4)};
  const TokensCut cut = truncate_pair(pair, 5, 2);
  EXPECT_THAT(pair.prompt, ElementsAre(3, 4));
  EXPECT_THAT(pair.chosen, ElementsAre(0, 1));
  EXPECT_THAT(pair.rejected, ElementsAre(0, 1));
  EXPECT_EQ(cut.prompt, 3);
  EXPECT_EQ(cut.replies, 4);
}

TEST(TruncationTest, RepliesSurviveAPromptLimitAsLargeAsTheRow) {
  EXPECT_THAT(lengths_after(40, 5, 5, 32, 32), ElementsAre(31, 1, 1));
}

TEST(TruncationTest, EverySmallPairFitsWithNothingEmptyGrownOrWasted) {
  constexpr int kBase = 8;
  for (int code = 0; code < kBase * kBase * kBase * kBase * kBase; ++code) {
    const auto digit = [&](int place) { return 1 + ((code >> (3 * place)) % kBase); };
    const int row = digit(3) + 1;
    const auto lengths = lengths_after(digit(0), digit(1), digit(2), row, 2 * digit(4) - 1);
    for (int part = 0; part < 3; ++part) {
      ASSERT_GE(lengths[part], 1) << code;
      ASSERT_LE(lengths[part], digit(part)) << code;
    }
    ASSERT_EQ(lengths[0] + lengths[1] + lengths[2] - 1,
              std::min(row, digit(0) + digit(1) + digit(2) - 1));
  }
}

}  // namespace
}  // namespace lockstep

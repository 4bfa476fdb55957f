#include "runtime/data/packing.h"

#include <gtest/gtest.h>

namespace lockstep {
namespace {

using Rows = std::vector<std::vector<size_t>>;

TEST(PackingTest, NoneGivesEachExampleARow) {
  EXPECT_EQ(pack({2, 2}, 10, Packing::kNone), (Rows{{0}, {1}}));
}

TEST(PackingTest, InOrderNeverGoesBack) {
  EXPECT_EQ(pack({6, 7, 3, 4}, 10, Packing::kInOrder), (Rows{{0}, {1, 2}, {3}}));
}

TEST(PackingTest, GreedyFillsEarlierRows) {
  EXPECT_EQ(pack({6, 7, 3, 4}, 10, Packing::kGreedy), (Rows{{0, 3}, {1, 2}}));
}

TEST(PackingTest, GreedyKeepsEveryExampleOnceAndInItsWindow) {
  std::vector<int64_t> lengths(1234);
  for (size_t index = 0; index < lengths.size(); ++index) {
    lengths[index] = 1 + static_cast<int64_t>(index * 37 % 100);
  }
  const Rows rows = pack(lengths, 100, Packing::kGreedy);
  std::vector<int> uses(lengths.size());
  for (const std::vector<size_t>& row : rows) {
    int64_t total = 0;
    for (const size_t index : row) {
      total += lengths[index];
      ++uses[index];
    }
    EXPECT_LE(total, 100);
    EXPECT_EQ(row.front() / 500, row.back() / 500);
  }
  EXPECT_EQ(uses, std::vector<int>(lengths.size(), 1));
  EXPECT_LT(rows.size(), pack(lengths, 100, Packing::kInOrder).size());
}

}  // namespace
}  // namespace lockstep

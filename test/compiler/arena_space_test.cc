#include "passes/memory/arena_space.h"

#include <algorithm>
#include <random>

#include <gtest/gtest.h>

namespace lockstep::testing {
namespace {

TEST(ArenaSpaceTest, TakesTheLowestPlaceThatASearchByteByByteFinds) {
  constexpr int64_t kStart = 3;
  for (const int64_t times : {1, 2, 7, 16, 45}) {
    std::mt19937 random(times);
    ArenaSpace space(times, kStart);
    std::vector<std::vector<bool>> is_taken(1024, std::vector<bool>(times));  // By byte and time.
    for (int buffer = 0; buffer < 100; ++buffer) {
      const auto bytes = static_cast<int64_t>(1 + random() % 8);
      const auto [first, last] = std::minmax(
          {static_cast<int64_t>(random() % times), static_cast<int64_t>(random() % times)});
      const auto is_free = [&](const std::vector<bool>& byte, bool /*wanted*/) {
        return std::count(byte.begin() + first, byte.begin() + last + 1, true) == 0;
      };
      const auto place =
          std::search_n(is_taken.begin() + kStart, is_taken.end(), bytes, true, is_free);
      ASSERT_EQ(space.take(bytes, {first, last}), place - is_taken.begin());
      for (auto byte = place; byte != place + bytes; ++byte) {
        std::fill(byte->begin() + first, byte->begin() + last + 1, true);
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::testing

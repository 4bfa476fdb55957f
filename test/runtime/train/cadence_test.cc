#include "runtime/train/cadence.h"

#include <cmath>

#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pointwise;

std::vector<double> rates(const Job& job, int64_t steps) {
  std::vector<double> all(steps);
  for (int64_t step = 0; step < steps; ++step) {
    all[step] = learning_rate_at(job, step, steps);
  }
  return all;
}

TEST(LearningRateTest, WarmsUpAndThenDecays) {
  Job job = {.learning_rate = 10, .min_learning_rate = 2, .warmup_steps = 2};
  EXPECT_THAT(rates(job, 6), ElementsAre(0, 5, 10, 8, 6, 4));
  job.decay_steps = 5;
  job.lr_scheduler_type = "cosine";
  EXPECT_THAT(rates(job, 7), Pointwise(DoubleNear(1e-12), {0, 5, 10, 8, 4, 2, 2}));
  job.lr_scheduler_type = "constant";
  job.warmup_steps = 0;
  job.warmup_ratio = 0.28;
  EXPECT_EQ(rates(job, 25)[7], 10) << "0.28 x 25 is a little over 7 in floating point";
  EXPECT_LT(rates(job, 25)[6], 10);
  EXPECT_EQ(rates(job, 25)[24], 10);
}

class RowOrderTest : public ::testing::Test {
 protected:
  // The rows of some steps by their indices, with -1 for an empty one.
  std::vector<int64_t> order(const Job& job, int64_t batch, int64_t first, int64_t steps) {
    const RowOrder row_order = RowOrder::create(job, batch, rows_).value();
    std::vector<int64_t> indices;
    for (int64_t step = first; step < first + steps; ++step) {
      std::ranges::copy(row_order.rows_of(step), std::back_inserter(indices));
    }
    return indices;
  }

  int64_t rows_ = 7;
};

TEST_F(RowOrderTest, AnEpochsLastStepIsFilledOrDropped) {
  Job job = {.dataloader_shuffle = false, .num_train_epochs = 1.5};
  EXPECT_THAT(order(job, 3, 1, 3), ElementsAre(3, 4, 5, 6, -1, -1, 0, 1, 2));
  EXPECT_EQ(RowOrder::create(job, 3, rows_)->steps(), 5);
  job.dataloader_drop_last = true;
  EXPECT_THAT(order(job, 3, 1, 2), ElementsAre(3, 4, 5, 0, 1, 2));
  EXPECT_THAT(refusal_message(RowOrder::create(job, 8, rows_)), has_all("7 rows", "takes 8"));
}

TEST_F(RowOrderTest, EachSeedAndEpochHasItsOwnPermutation) {
  const std::vector<int64_t> first = order({}, 7, 0, 1);
  EXPECT_THAT(first, ::testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6));
  EXPECT_EQ(first, order({}, 1, 0, 7));
  EXPECT_NE(first, order({}, 7, 1, 1));
  EXPECT_NE(first, order({.seed = 43}, 7, 0, 1));
}

TEST_F(RowOrderTest, AShuffleVisitsEveryRowOnceAndMixesThem) {
  for (const int64_t count : {1, 2, 17, 1000, 4097}) {
    rows_ = count;
    std::vector<int64_t> rows = order({}, count, 0, 1);
    const auto late = std::count_if(rows.begin(), rows.begin() + count / 2,
                                    [&](int64_t row) { return row >= count / 2; });
    EXPECT_NEAR(late, count / 4.0, std::sqrt(count));
    std::ranges::sort(rows);
    EXPECT_EQ(rows, order({.dataloader_shuffle = false}, count, 0, 1));
  }
}

}  // namespace
}  // namespace lockstep::testing

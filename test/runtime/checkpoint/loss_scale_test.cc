#include "runtime/checkpoint/loss_scale.h"

#include <gtest/gtest.h>

namespace lockstep {
namespace {

TEST(LossScaleTest, HalvesOnOverflowAndDoublesAfterTwoThousandGoodStepsInARow) {
  LossScale scale(1024);
  const auto good_steps = [&](int count) {
    for (int step = 0; step < count; ++step) {
      scale.finish_step(false);
    }
    return scale.value();
  };
  EXPECT_EQ(good_steps(1999), 1024);
  scale.finish_step(true);
  EXPECT_EQ(good_steps(1999), 512);
  EXPECT_EQ(good_steps(1), 1024);
  EXPECT_EQ(good_steps(2000), 2048);
}

}  // namespace
}  // namespace lockstep

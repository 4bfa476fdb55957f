#include "test/compiler/custom_model_fixture.h"

namespace lockstep::testing {
namespace {

TEST_F(CustomModelTest, FollowsPyTorch) {
  expect_to_follow(train_example(Json::object()), "side_by_side_sft.expected.jsonl");
}

TEST_F(CustomModelTest, HasOneDevicesBitsOnEveryAxis) {
  const Json keys = {{"bf16", true}};
  EXPECT_TRUE(same_bits(train_example(keys), train_example(with(keys, on_eight_ranks_))));
}

}  // namespace
}  // namespace lockstep::testing

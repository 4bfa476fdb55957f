// The promise for users' own models: a random one, with random annotations on a random layout,
// has the bits of one device with no plan and no fusion.
#include "test/compiler/model_draw.h"
#include "test/compiler/sampled_draw.h"

namespace lockstep::testing {
namespace {

class RandomModelsTest : public PlainFixture, public ::testing::WithParamInterface<int> {};

TEST_P(RandomModelsTest, GivesTheBitsOfAPlainStepOnOneDevice) {
  const ModelDraw draw(GetParam());
  const Json keys = with(draw.job, draw.layout);
  SCOPED_TRACE(absl::StrCat("model ", draw.model.dump(), "\njob ", keys.dump()));
  const std::filesystem::path file = small_job(draw.model);
  const Outcome plain = run_plain(file, draw.job);
  // Equal bits would prove little if every step had been skipped.
  ASSERT_TRUE(plain.metrics.at(1).at("grad_norm").is_number());
  EXPECT_TRUE(same_bits(plain, run(file, keys)));
}

class RandomGrpoModelsTest : public RandomModelsTest {};

TEST_P(RandomGrpoModelsTest, GivesTheRolloutsOfOneDevice) {
  const ModelDraw draw(GetParam());
  SCOPED_TRACE(absl::StrCat("model ", draw.model.dump()));
  const std::filesystem::path file = small_job(draw.model);
  expect_rollouts_of_one_device(
      draw, GetParam(), [&](const Json& keys) { return run_plain(file, keys); },
      [&](const Json& keys) { return run(file, keys); });
}

INSTANTIATE_TEST_SUITE_P(Draws, RandomGrpoModelsTest, ::testing::Range(0, draw_count() / 8));
INSTANTIATE_TEST_SUITE_P(ReadingTheReference, RandomGrpoModelsTest, ::testing::Values(9, 11));
INSTANTIATE_TEST_SUITE_P(UnpaddedByTheBackwardPass, RandomGrpoModelsTest, ::testing::Values(5, 24));
INSTANTIATE_TEST_SUITE_P(Draws, RandomModelsTest, ::testing::Range(0, draw_count()));
INSTANTIATE_TEST_SUITE_P(WithContext, RandomModelsTest,
                         ::testing::Range(kContextSeeds, kContextSeeds + draw_count() / 4));

}  // namespace
}  // namespace lockstep::testing

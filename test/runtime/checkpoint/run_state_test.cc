#include "runtime/checkpoint/run_state.h"

#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

TEST(RunStateTest, AScaleThatNoFloatHoldsIsDamage) {
  Json damaged = Json::parse(to_text({.global_batch_size = 1}));
  damaged["loss_scale"] = 3e47;
  EXPECT_THAT(parse_run_state(with_checksum(damaged), "state.json").status().ToString(),
              ::testing::HasSubstr("too large for a float"));
}

TEST(RunStateTest, AFloatInPlaceOfACountOrADigestIsDamage) {
  const Json whole =
      Json::parse(to_text({.global_batch_size = 1, .digests = {{"file", {{"weight", 7}}}}}));
  ASSERT_OK(parse_run_state(with_checksum(whole), "state.json"));
  for (const char* path : {"/best_step", "/digests/file/weight"}) {
    Json damaged = whole;
    damaged[Json::json_pointer(path)] = 2e23;
    EXPECT_THAT(parse_run_state(with_checksum(damaged), "state.json").status().ToString(),
                ::testing::HasSubstr("not a whole number"));
  }
}

}  // namespace
}  // namespace lockstep::testing

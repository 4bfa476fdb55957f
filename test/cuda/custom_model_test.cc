#include "test/compiler/custom_model_fixture.h"

namespace lockstep::testing {
namespace {

TEST_F(CustomModelTest, HasOneGpusBitsOnEveryAxis) {
  const std::vector<std::string> emulator = {
      absl::StrCat("LOCKSTEP_CUDA_MODULE=", LOCKSTEP_EMULATOR)};
  const Json keys = {{"bf16", true}, {"device", "cuda"}, {"max_steps", 2}};
  const Outcome alone = train_example(keys, emulator);
  EXPECT_TRUE(same_bits(alone, train_example(with(keys, on_eight_ranks_), emulator)));
  const double on_cpu = train_example(with(keys, {{"device", "cpu"}})).metrics[0].at("grad_norm");
  EXPECT_NEAR(alone.metrics[0].at("grad_norm"), on_cpu, 0.02 * on_cpu);
}

}  // namespace
}  // namespace lockstep::testing

// Whole jobs on emulated H100s.
#include "test/cuda/emulated_gpu_fixture.h"

namespace lockstep::testing {
namespace {

class HopperTrainingTest : public EmulatedGpuTest {
 protected:
  HopperTrainingTest() { keys_.update({{"bf16", true}, {"max_steps", 1}}); }
};

TEST_F(HopperTrainingTest, LayoutsAndEnginesHaveTheBitsOfTheReferenceKernels) {
  keys_["max_steps"] = 2;
  const Outcome one = on_gpus(Json::object(), {"GENERATIONS=9"});
  EXPECT_EQ(summary("device"), "cuda (emulated, Hopper kernels)");
  EXPECT_GT(count("Hopper launches"), 200);
  expect_near_cpu(one, 0.03);
  EXPECT_TRUE(
      same_bits(one, on_gpus({{"tensor_parallel_degree", 2}, {"per_device_train_batch_size", 2}},
                             {"GENERATIONS=9"})));
  EXPECT_TRUE(same_bits(one, on_gpus({{"engine", "manual"}}, {"GENERATIONS=9"})));
  variables_ = {"LOCKSTEP_CUDA_KERNELS=reference"};
  EXPECT_TRUE(same_bits(one, on_gpus(Json::object(), {"GENERATIONS=9"})));
  EXPECT_EQ(count("Hopper launches"), 0);
}

TEST_F(HopperTrainingTest, WrongKernelsGiveWayWithAWarning) {
  const Outcome right = on_gpus(Json::object());
  const CommandResult result = start(Json::object(), {"GENERATIONS=9", "FAULT=wgmma"});
  ASSERT_EQ(result.status, 0) << result.error;
  EXPECT_THAT(result.error, has_all("warning: on GPU 0", "linear lacks the bits of the reference"));
  EXPECT_EQ(summary("device"), "cuda (emulated, reference kernels)");
  EXPECT_TRUE(same_bits(right, Outcome::read(folder_ / "out")));
}

TEST_F(HopperTrainingTest, AnUnknownNameOfKernelsIsRefused) {
  variables_ = {"LOCKSTEP_CUDA_KERNELS=refrence"};
  EXPECT_THAT(refuse(Json::object()), has_all("LOCKSTEP_CUDA_KERNELS", "refrence", "Unset it"));
}

}  // namespace
}  // namespace lockstep::testing

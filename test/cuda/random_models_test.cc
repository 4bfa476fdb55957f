// Users' own models on emulated GPUs, held against one such GPU with no plan and no fusion.
#include "runtime/plan/plan_file.h"
#include "test/compiler/model_draw.h"
#include "test/cuda/emulated_gpu_fixture.h"

namespace lockstep::testing {
namespace {

class RandomModelsOnGpusTest : public JobTest, public ::testing::WithParamInterface<int> {
 protected:
  // Only this process knows the model, and only another can load the emulator.
  Outcome run_plan(const std::filesystem::path& file, const Json& keys, bool is_plain) {
    const Job made = job(file, keys);
    const std::string runner = program_path("lockstep-run");
    const plan::Plan plan = compile(made, {.remarks = log_, .is_plain = is_plain}).value();
    EXPECT_EQ(write_plan(plan, folder_ / "job.plan", runner), absl::OkStatus());
    const CommandResult result =
        command("/usr/bin/env", {absl::StrCat("LOCKSTEP_CUDA_MODULE=", LOCKSTEP_EMULATOR),
                                 "LOCKSTEP_EMULATED_GPUS=16", "LOCKSTEP_EMULATED_STREAMS=random",
                                 runner, "job.plan", "--device=cuda"});
    EXPECT_EQ(result.status, 0) << result.error;
    return Outcome::read(made.output_dir);
  }
};

TEST_P(RandomModelsOnGpusTest, GivesTheBitsOfAPlainStepOnOneGpu) {
  const ModelDraw draw(GetParam());
  // The emulator is slow.
  const Json small = with(draw.job, {{"max_seq_len", 32}, {"max_steps", 1}});
  const Json keys = with(small, draw.layout);
  SCOPED_TRACE(absl::StrCat("model ", draw.model.dump(), "\njob ", keys.dump()));
  const std::filesystem::path file = small_job(draw.model);
  const Outcome plain = run_plan(file, small, /*is_plain=*/true);
  ASSERT_TRUE(plain.metrics.at(0).at("grad_norm").is_number());
  EXPECT_TRUE(same_bits(plain, run_plan(file, keys, /*is_plain=*/false)));
}

INSTANTIATE_TEST_SUITE_P(Draws, RandomModelsOnGpusTest, ::testing::Range(0, draw_count() / 6));

}  // namespace
}  // namespace lockstep::testing

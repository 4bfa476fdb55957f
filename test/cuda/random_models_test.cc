// Users' own models, and mixtures of experts, on emulated GPUs. Each is held against one such GPU
// with no plan and no fusion.
#include "runtime/plan/plan_file.h"
#include "test/compiler/mixture_draw.h"
#include "test/compiler/model_draw.h"
#include "test/cuda/emulated_gpu_fixture.h"

namespace lockstep::testing {
namespace {

class RandomModelsOnGpusTest : public MixtureFixture, public ::testing::WithParamInterface<int> {
 protected:
  // Only this process knows the model, and only another can load the emulator.
  Outcome run_plan(const std::filesystem::path& file, const Json& keys, bool is_plain) {
    const Job made = job(file, keys);
    const std::string runner = program_path("lockstep-run");
    const plan::Plan plan = compile(made, {.remarks = log_, .is_plain = is_plain}).value();
    EXPECT_EQ(write_plan(plan, folder_ / "job.plan", runner), absl::OkStatus());
    const CommandResult result =
        command("/usr/bin/env", {absl::StrCat("LOCKSTEP_CUDA_MODULE=", LOCKSTEP_EMULATOR),
                                 "LOCKSTEP_EMULATED_GPUS=32", "LOCKSTEP_EMULATED_STREAMS=random",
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

class RandomMixturesOnGpusTest : public RandomModelsOnGpusTest {};

TEST_P(RandomMixturesOnGpusTest, GivesTheBitsOfAPlainStepOnOneGpu) {
  const MixtureDraw draw(GetParam());
  const int rows = draw.layout["devices"].get<int>() /
                   draw.layout["tensor_parallel_degree"].get<int>() /
                   draw.layout["context_parallel_degree"].get<int>() /
                   draw.layout["pipeline_parallel_degree"].get<int>();
  // Just long enough for a second block.
  const Json small = with(
      draw.job,
      {{"max_seq_len", 80}, {"max_steps", 1}, {"global_batch_size", rows}, {"do_eval", false}});
  const Json keys = with(with(small, draw.layout), {{"per_device_train_batch_size", 1}});
  SCOPED_TRACE(absl::StrCat("model ", draw.model.dump(), "\njob ", keys.dump()));
  const std::filesystem::path file = mixture_job(draw.model, draw.routers);
  const Outcome plain = run_plan(file, small, /*is_plain=*/true);
  EXPECT_TRUE(same_bits(plain, run_plan(file, keys, /*is_plain=*/false)));
  const Outcome cpu = run(file, small);
  for (const char* key : {"loss", "grad_norm", "experts/balance_loss"}) {
    const double expected = cpu.metrics.at(0).at(key);
    EXPECT_NEAR(plain.metrics.at(0).at(key), expected,
                (GetParam() % 3 == 0 ? 1e-4 : 0.05) * expected)
        << key;
  }
}

INSTANTIATE_TEST_SUITE_P(Draws, RandomMixturesOnGpusTest, ::testing::Range(0, draw_count() / 10));
INSTANTIATE_TEST_SUITE_P(Draws, RandomModelsOnGpusTest, ::testing::Range(0, draw_count() / 6));

}  // namespace
}  // namespace lockstep::testing

// Mixtures of experts over all six axes, as threads and as processes, held against one device.
#include "runtime/plan/plan_file.h"
#include "test/compiler/mixture_draw.h"
#include "test/compiler/mpirun.h"
#include "test/compiler/sampled_draw.h"

namespace lockstep::testing {
namespace {

class RandomMixturesTest : public MixtureFixture, public ::testing::WithParamInterface<int> {};

TEST_P(RandomMixturesTest, GivesTheBitsOfOneDevice) {
  const MixtureDraw draw(GetParam());
  const Json keys = with(draw.job, draw.layout);
  SCOPED_TRACE(absl::StrCat("model ", draw.model.dump(), "\njob ", keys.dump()));
  const std::filesystem::path file = mixture_job(draw.model, draw.routers);
  const Outcome one_device = run_plain(file, draw.job);
  const Json& first = one_device.metrics.at(0);
  ASSERT_TRUE(first.at("grad_norm").is_number());
  if (draw.routers == Routers::kAllTied) {
    EXPECT_DOUBLE_EQ(
        first.at("experts/imbalance"),
        draw.model["num_experts"].get<double>() / draw.model["num_experts_per_tok"].get<int>());
  }
  EXPECT_TRUE(same_bits(one_device, run(file, keys)));
}

class RandomGrpoMixturesTest : public RandomMixturesTest {};

TEST_P(RandomGrpoMixturesTest, GivesTheRolloutsOfOneDevice) {
  const MixtureDraw draw(GetParam());
  SCOPED_TRACE(absl::StrCat("model ", draw.model.dump()));
  const std::filesystem::path file = mixture_job(draw.model, draw.routers);
  expect_rollouts_of_one_device(
      draw, GetParam(), [&](const Json& keys) { return run_plain(file, keys); },
      [&](const Json& keys) { return run(file, keys); });
}

class RandomMixturesUnderMpiTest : public RandomMixturesTest {};

TEST_P(RandomMixturesUnderMpiTest, GivesTheBitsOfOneDevice) {
  // The next draw in this test's own series that needs few processes.
  int index = 1000 + 97 * GetParam();
  const auto suits = [](const Json& layout) {
    return layout["devices"] <= 8 && layout["expert_parallel_degree"] > 1;
  };
  while (!suits(MixtureDraw(index).layout)) {
    ++index;
  }
  const MixtureDraw draw(index);
  const Json keys = with(with(draw.job, draw.layout), {{"threads", 1}});
  SCOPED_TRACE(absl::StrCat("model ", draw.model.dump(), "\njob ", keys.dump()));
  const std::filesystem::path file = mixture_job(draw.model, draw.routers);
  const Job made = job(file, keys);
  ASSERT_EQ(
      write_plan(compile(made, {log_}).value(), folder_ / "job.plan", program_path("lockstep-run")),
      absl::OkStatus());
  const CommandResult result =
      command(LOCKSTEP_MPIRUN, mpirun_arguments(draw.layout["devices"], {"./job.plan"}));
  ASSERT_EQ(result.status, 0) << result.error;
  EXPECT_TRUE(same_bits(run_plain(file, draw.job), Outcome::read(made.output_dir)));
}

INSTANTIATE_TEST_SUITE_P(Draws, RandomMixturesTest, ::testing::Range(0, draw_count()));
INSTANTIATE_TEST_SUITE_P(Draws, RandomGrpoMixturesTest, ::testing::Range(0, draw_count() / 8));
INSTANTIATE_TEST_SUITE_P(Draws, RandomMixturesUnderMpiTest, ::testing::Range(0, draw_count() / 10));

}  // namespace
}  // namespace lockstep::testing

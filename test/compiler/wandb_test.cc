// Runs report to wandb's own client, which is kept offline.
#include "runtime/io/file.h"
#include "test/compiler/job_fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::Not;

class WandbTest : public JobTest {
 protected:
  CommandResult train_with(const std::string& variable) {
    return command(
        "/usr/bin/env",
        {"WANDB_MODE=offline", "WANDB_ERROR_REPORTING=false", "HOME=" + folder_.path().string(),
         variable, program_path("lockstep"), "train", kDpoCase, "--max_steps", "3", "--output_dir",
         "run", "--report_to", "wandb", "--run_name", "a name"});
  }

  // What `wandb sync` would upload.
  std::string journal() {
    for (const auto& entry : fs::recursive_directory_iterator(folder_ / "run")) {
      if (entry.path().extension() == ".wandb") {
        return read_file(entry.path()).value();
      }
    }
    return "";
  }
};

TEST_F(WandbTest, GetsEachStepAndTheSummary) {
  const CommandResult result = train_with("WANDB_PROJECT=our-project");
  ASSERT_EQ(result.status, 0) << result.error;
  EXPECT_THAT(result.out, Not(HasSubstr("warning")));
  const Outcome outcome = Outcome::read(folder_ / "run");
  const std::string sent = journal();
  EXPECT_THAT(sent, has_all("our-project", "a name", "train/rewards/margins", "train/global_step",
                            outcome.state_digest));
  for (const Json& line : outcome.metrics) {
    EXPECT_THAT(sent, HasSubstr(line.at("grad_norm").dump().substr(0, 12)));
  }
}

TEST_F(WandbTest, AFaultOfItsClientCostsNoTraining) {
  for (const char* variable : {"LOCKSTEP_PYTHON=/absent/python", "WANDB_PROJECT=not/a/name"}) {
    const CommandResult result = train_with(variable);
    EXPECT_EQ(result.status, 0) << result.error;
    EXPECT_THAT(result.out, HasSubstr("warning: wandb does not get this run's metrics"));
    EXPECT_EQ(read_lines(folder_ / "run/metrics.jsonl").size(), 3);
  }
}

}  // namespace
}  // namespace lockstep::testing

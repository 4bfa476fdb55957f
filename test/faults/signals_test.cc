// What terminals, schedulers and `timeout` send to a run.
#include <csignal>

#include "test/faults/faults_fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;
using ::testing::HasSubstr;
using ::testing::Not;

class SignalsTest : public FaultsFixture {
 protected:
  // `before` are the words of `env` before the program. Returns once a step is logged.
  pid_t start_long_run(const Words& before = {}, const Words& keys = {}) {
    fs::remove_all(folder_ / "out");
    const pid_t process = launch(
        "/usr/bin/env",
        Words{"--default-signal"} + before +
            Words{program_path("lockstep"), "train", "job.json", "--max_steps=1000000"} + keys);
    wait_for_text("out/metrics.jsonl", "loss");
    return process;
  }

  // Its checkpoint takes two seconds longer.
  pid_t start_run_that_saves_slowly(const std::string& slow_files) {
    return start_long_run({preload("failing_disk"), "FAULT=stall", "FAULT_PATH=" + slow_files});
  }

  CommandResult expect_saves_and_stops(pid_t process) {
    CommandResult result = wait_for(process);
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.error,
                has_all("saving a checkpoint after this step", "Stopped by a signal"));
    expect_last_step_is_saved();
    return result;
  }
};

TEST_F(SignalsTest, AQuickRepeatIsOneSignal) {
  const pid_t process = start_run_that_saves_slowly("state.json");
  kill(process, SIGTERM);
  std::this_thread::sleep_for(milliseconds(50));
  kill(process, SIGTERM);
  expect_saves_and_stops(process);
}

TEST_F(SignalsTest, TheFirstSpeaksBeforeTheSaveAndALateRepeatEndsTheRun) {
  const pid_t process = start_run_that_saves_slowly("checkpoint-");
  kill(process, SIGINT);
  wait_for_text("stderr", "a signal");
  std::this_thread::sleep_for(milliseconds(1100));
  kill(process, SIGINT);
  const CommandResult result = wait_for(process);
  EXPECT_EQ(result.status, -1);
  EXPECT_THAT(result.error, HasSubstr("saving a checkpoint"));
}

TEST_F(SignalsTest, ThoseOfTerminalsAndSchedulersSave) {
  for (const int signal : {SIGHUP, SIGUSR2, SIGXCPU}) {
    SCOPED_TRACE(signal);
    const pid_t process = start_long_run();
    kill(process, signal);
    expect_saves_and_stops(process);
  }
}

TEST_F(SignalsTest, NohupIsRespected) {
  const pid_t process = start_long_run({"nohup"});
  kill(process, SIGHUP);
  const size_t steps = std::ranges::count(*read_file(folder_ / "out/metrics.jsonl"), '\n');
  wait_for_text("out/metrics.jsonl", absl::StrCat("\"step\":", steps + 5, ","));
  kill(process, SIGTERM);
  expect_saves_and_stops(process);
}

TEST_F(SignalsTest, MpirunPassesOnASchedulersWarning) {
  const pid_t job = launch(
      LOCKSTEP_MPIRUN,
      mpirun_arguments(2, {program_path("lockstep"), "train", "job.json", "--max_steps=1000000"}));
  wait_for_text("out/metrics.jsonl", "loss");
  kill(job, SIGUSR2);
  const std::string said = expect_saves_and_stops(job).error;
  EXPECT_EQ(said.find("saving a"), said.rfind("saving a")) << "only one process prints";
}

// A stand-in for wandb says how the run ended.
TEST_F(SignalsTest, ThePythonWorkerOutlivesASignalToTheGroup) {
  folder_.write("modules/wandb.py", R"(
class Run:
    summary = {}
    def define_metric(self, *names, **keys): pass
    def log(self, values): pass
    def finish(self, exit_code): print("wandb got", exit_code, flush=True)
def init(**keys): return Run()
)");
  const pid_t process = start_long_run({"PYTHONPATH=modules", "setsid"}, {"--report_to=wandb"});
  kill(-process, SIGUSR1);
  const CommandResult result = expect_saves_and_stops(process);
  EXPECT_THAT(result.out, Not(HasSubstr("warning")));
  EXPECT_THAT(result.error, HasSubstr("wandb got 1"));
}

TEST_F(SignalsTest, ALogWithoutAReaderCostsNoResult) {
  for (const char* redirection : {"| true", ">&-"}) {
    fs::remove_all(folder_ / "out");
    const CommandResult result = wait_for(launch_script(absl::StrCat(
        "\"$0\" train job.json --do_predict --test_dataset_path rows.jsonl ", redirection)));
    EXPECT_THAT(result.error, HasSubstr("standard output: could not all be written"));
    ASSERT_TRUE(fs::exists(folder_ / "out/summary.json")) << redirection;
  }
}

}  // namespace
}  // namespace lockstep::testing

// The commands under a scheduler's variables and limits, and with a full disk or odd paths.
#include "runtime/cpu/machine.h"
#include "test/faults/faults_fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::Not;

class HostLimitsTest : public FaultsFixture {
 protected:
  CommandResult shell(const std::string& script) { return wait_for(launch_script(script)); }

  // See other_root.cc.
  void show_groups(const std::string& own, const std::string& mounts,
                   const std::map<std::string, std::string>& files) {
    fs::remove_all(folder_ / "root");
    folder_.write("root/proc/self/cgroup", own);
    folder_.write("root/proc/self/mountinfo", mounts);
    for (const auto& [name, text] : files) {
      folder_.write("root/sys/fs/cgroup/" + name, text + "\n");
    }
  }

  CommandResult train_in_groups() {
    return command("/usr/bin/env", {preload("other_root"), program_path("lockstep"), "train",
                                    "job.json", "--overwrite_output_dir"});
  }

  // With one process, which mpirun binds to a core as it does two.
  std::string log_under_mpirun(const std::string& binding) {
    Words arguments = mpirun_arguments(
        1, {"/usr/bin/env", preload("other_root"), program_path("lockstep"), "train", "job.json"});
    std::ranges::find(arguments, "--bind-to")[1] = binding;
    const CommandResult result = command(LOCKSTEP_MPIRUN, arguments);
    EXPECT_EQ(result.status, 0) << result.error;
    return result.out;
  }

  const std::string version_2_ = "35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw\n";
};

TEST_F(HostLimitsTest, ATaskOfSlurmWithoutMpiRunsAlone) {
  const std::string task = "export SLURM_STEP_NUM_TASKS=4; ";
  const CommandResult first = shell(task + R"("$0" --version && "$1" --version &&
      "$0" compile job.json -o job.plan && SLURM_PROCID=0 "$1" job.plan)");
  EXPECT_EQ(first.status, 0) << first.error;
  EXPECT_THAT(first.out, has_all("1 rank(s)", "Slurm started 4 tasks without MPI"));
  const CommandResult other = shell(task + R"(SLURM_PROCID=2 "$1" job.plan)");
  EXPECT_EQ(other.status, 2);
  EXPECT_THAT(other.error, has_all("task 2 would repeat", "srun --mpi=pmix"));
}

TEST_F(HostLimitsTest, NeitherHelpNorTheShellOfSrunWaitsForOtherTasks) {
  const std::string task =
      "export SLURM_STEP_NUM_TASKS=4 PMIX_RANK=0 SLURM_PTY_PORT=1 LOCKSTEP_MPI_LIBRARY=absent; ";
  EXPECT_EQ(shell(task + R"("$0" --version </dev/null && "$1" --help </dev/null)").status, 0);
  EXPECT_THAT(shell(task + R"("$0" train job.json </dev/null)").error, HasSubstr("MPI's library"));
  const CommandResult typed = shell(task + R"("$0" train job.json </dev/ptmx)");
  EXPECT_EQ(typed.status, 0) << typed.error;
}

TEST_F(HostLimitsTest, TheTightestMemoryLimitAboveTheProcessCounts) {
  show_groups("0::/slurm/job_7/step_0/task_0\n", version_2_,
              {{"slurm/job_7/memory.max", "102400"},
               {"slurm/job_7/step_0/memory.max", "99999999999"},
               {"slurm/job_7/step_0/task_0/memory.max", "max"}});
  EXPECT_THAT(train_in_groups().error, HasSubstr("the machine has 0.10 MiB"));
  // A container whose own group is at the top of the mount, in version 1.
  show_groups("5:cpu,cpuacct:/\n4:memory:/docker/abc/job_7/step_0\n0::/\n",
              "40 36 0:36 /docker/abc /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n",
              {{"memory/memory.limit_in_bytes", "9223372036854771712"},
               {"memory/job_7/memory.limit_in_bytes", "204800"}});
  EXPECT_THAT(train_in_groups().error, HasSubstr("the machine has 0.20 MiB"));
  show_groups("0::/slurm/job_8\n", version_2_, {{"slurm/job_7/memory.max", "102400"}});
  EXPECT_EQ(train_in_groups().status, 0);
}

TEST_F(HostLimitsTest, ALaunchersBindingIsNamedUnlessAQuotaLeavesNoMoreCores) {
  if (cpu::available_cores() < 2) {
    GTEST_SKIP() << "a binding takes nothing from a process with one core";
  }
  EXPECT_THAT(log_under_mpirun("hwthread"),
              has_all("bound this process to 1 of", "--bind-to none"));
  show_groups("0::/job/step\n", version_2_, {{"job/cpu.max", "100000 100000"}});
  EXPECT_THAT(log_under_mpirun("hwthread"), Not(HasSubstr("bound this process")));
  show_groups("3:cpu,cpuacct:/job/step\n",
              "41 36 0:37 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n",
              {{"cpu/job/cpu.cfs_quota_us", "50000"}, {"cpu/job/cpu.cfs_period_us", "100000"}});
  EXPECT_THAT(log_under_mpirun("hwthread"), Not(HasSubstr("bound this process")));
}

TEST_F(HostLimitsTest, OutputThatCannotBeWrittenIsAFailure) {
  for (const char* words : {"plan job.json --cluster 1xA100-80 --json", "compile job.json -o plan",
                            "inspect plan", "keys", "--version"}) {
    const CommandResult result = shell(absl::StrCat("\"$0\" ", words, " >/dev/full"));
    EXPECT_EQ(result.status, 1) << words;
    EXPECT_THAT(result.error, HasSubstr("standard output: could not all be written")) << words;
  }
}

TEST_F(HostLimitsTest, AFailedAllocationGetsAdvice) {
  const CommandResult result = command(
      "/usr/bin/env", {preload("failing_disk"), "FAULT=throw", "FAULT_PATH=model.safetensors",
                       program_path("lockstep"), "train", "job.json"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.error, has_all("ran out of memory", "ulimit -v"));
// Sanitizers reserve terabytes of addresses.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
  compile_plan({"--continue_training=false", "--vocab_size=1000000"});
  EXPECT_THAT(shell("ulimit -v 500000; \"$1\" job.plan").error,
              has_all("could not allocate", "ulimit -v", "recompute"));
#endif
}

TEST_F(HostLimitsTest, APlanKeepsPathsThatAreNotUtf8) {
  const std::string odd = "caf\xe9";
  fs::create_directory(folder_ / odd);
  for (const char* name : {"job.json", "model", "rows.jsonl"}) {
    fs::rename(folder_ / name, folder_ / odd / name);
  }
  ASSERT_EQ(command("lockstep", {"compile", odd + "/job.json", "-o", "job.plan", "--output_dir",
                                 odd + "/out", "--train_dataset_path", odd + "/rows.jsonl"})
                .status,
            0);
  const CommandResult result = command("lockstep-run", {"job.plan", "--save_steps=3"});
  EXPECT_EQ(result.status, 0) << result.error;
  EXPECT_TRUE(fs::exists(folder_ / odd / "out/summary.json"));
}

}  // namespace
}  // namespace lockstep::testing

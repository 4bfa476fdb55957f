// A process for each rank, under a real mpirun on this host.
#include <csignal>

#include "runtime/io/file.h"
#include "test/compiler/mpirun.h"
#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {
namespace {

using Words = std::vector<std::string>;

class MpiTest : public JobTest {
 protected:
  CommandResult mpirun(int processes, const Words& words) {
    return wait_for(launch_mpirun(processes, words));
  }

  pid_t launch_mpirun(int processes, const Words& words) {
    return launch(LOCKSTEP_MPIRUN, mpirun_arguments(processes, words));
  }

  std::string write_job(const Json& keys) {
    const Json paths = {{"model_name_or_path", absl::StrCat(kCases, "llama")},
                        {"train_dataset_path", absl::StrCat(kCases, "pairs.jsonl")},
                        {"max_steps", 4}};
    return folder_.write("job.json",
                         with(with(read_json_document(kDpoCase)->object, paths), keys).dump());
  }

  void compile_plan(const Json& keys) {
    ASSERT_EQ(command("lockstep", {"compile", write_job(keys), "-o", "job.plan"}).status, 0);
  }

  const std::string lockstep_ = program_path("lockstep");
};

TEST_F(MpiTest, APlanGivesTheBitsOfOneDevice) {
  compile_plan(with(pipeline(2), {{"devices", 8},
                                  {"tensor_parallel_degree", 2},
                                  {"sequence_parallel", true},
                                  {"sharding", "stage3"},
                                  {"bf16", true}}));
  const CommandResult result = mpirun(8, {"./job.plan", "--output_dir", "out", "--tensor_digests"});
  ASSERT_EQ(result.status, 0) << result.error;
  EXPECT_EQ(result.out.find("step 4/4"), result.out.rfind("step 4/4")) << "only one process prints";
  EXPECT_EQ(result.out.find('\r'), std::string::npos) << "the output is not a terminal";
  EXPECT_EQ(read_json_document(folder_ / "out/summary.json")->object.at("transport"), "mpi");
  ASSERT_EQ(command("lockstep", {"train", write_job({{"bf16", true}}), "--output_dir", "one",
                                 "--tensor_digests"})
                .status,
            0);
  EXPECT_TRUE(same_bits(Outcome::read(folder_ / "out"), Outcome::read(folder_ / "one")));
  EXPECT_EQ(read_lines(folder_ / "out/digests.jsonl"), read_lines(folder_ / "one/digests.jsonl"));
}

TEST_F(MpiTest, TrainTakesItsDevicesFromTheLauncher) {
  const Outcome one_device = run(write_job(Json::object()));
  for (const char* engine : {"auto", "manual"}) {
    const CommandResult result =
        mpirun(4, {lockstep_, "train", write_job(with(pipeline(2), {{"engine", engine}})),
                   "--output_dir", engine});
    ASSERT_EQ(result.status, 0) << result.error;
    EXPECT_THAT(result.out, has_all("pipeline 2 (1F1B) x data 2"));
    EXPECT_TRUE(same_bits(one_device, Outcome::read(folder_ / engine)));
  }
}

TEST_F(MpiTest, ProcessesEvaluateSaveAndResumeTogether) {
  const Json keys = {{"do_eval", true},
                     {"dev_dataset_path", absl::StrCat(kCases, "pairs.jsonl")},
                     {"eval_steps", 2},
                     {"save_steps", 1},
                     {"bf16", true}};
  const std::string file = write_job(keys);
  ASSERT_OK(train_into("one", file));
  const auto resume = [&](int processes, Words layout) {
    layout.insert(layout.begin(), {lockstep_, "train", file, "--output_dir", "out"});
    const CommandResult result = mpirun(processes, layout);
    ASSERT_EQ(result.status, 0) << result.error;
    EXPECT_TRUE(same_bits(Outcome::read(folder_ / "one"), Outcome::read(folder_ / "out")));
    for (const char* name :
         {"model.safetensors", "second_moment/model.safetensors", "state.json"}) {
      EXPECT_TRUE(read_file(folder_ / "one/checkpoint-4" / name) ==
                  read_file(folder_ / "out/checkpoint-4" / name))
          << name;
    }
    std::filesystem::remove_all(folder_ / "out/checkpoint-4");
  };
  resume(4, {"--pipeline_parallel_degree", "2", "--sharding", "stage2"});
  resume(2, {"--tensor_parallel_degree", "2"});
  EXPECT_THAT(read_file(folder_ / "stdout").value(), has_all("Resuming from out/checkpoint-3"));
}

TEST_F(MpiTest, AKilledProcessEndsTheJob) {
  compile_plan({{"devices", 3},
                {"global_batch_size", 3},
                {"max_steps", 1000000},
                {"save_steps", 2},
                {"save_total_limit", -1}});
  const pid_t job =
      launch_mpirun(2, {"./job.plan", "--output_dir", "out", ":", "-n", "1", "/bin/sh", "-c",
                        "echo $$ > victim; exec ./job.plan --output_dir out"});
  wait_for_file("out/checkpoint-2");
  kill(std::stoi(read_file(folder_ / "victim").value()), SIGKILL);
  const CommandResult result = wait_for(job);
  EXPECT_EQ(result.status, 128 + SIGKILL) << "not mpirun's own time limit";
  EXPECT_THAT(result.error, has_all("rank 2"));
}

TEST_F(MpiTest, AllProcessesTakeThePlannersOneChoice) {
  const Outcome one_device = run(write_job(Json::object()));
  const CommandResult result =
      mpirun(2, {lockstep_, "train", "job.json", "--layout", "auto", "--output_dir", "out"});
  ASSERT_EQ(result.status, 0) << result.error;
  EXPECT_TRUE(same_bits(one_device, Outcome::read(folder_ / "out")));
}

TEST_F(MpiTest, TheWrongNumberOfProcessesIsRefused) {
  compile_plan({{"devices", 4}});
  const CommandResult result = mpirun(2, {"./job.plan", "--output_dir", "out"});
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.error, has_all("4 rank(s)", "started 2 processes"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "out"));
}

TEST_F(MpiTest, AFaultOnOneProcessEndsAllAndIsNamed) {
  compile_plan({{"devices", 2}});
  const auto with_second_on = [&](const std::string& value,
                                  const char* key = "--train_dataset_path") {
    const CommandResult result =
        mpirun(1, {"./job.plan", ":", "-n", "1", "./job.plan", key, value});
    EXPECT_EQ(result.status, 2);
    return result.error;
  };
  EXPECT_THAT(with_second_on("gone.jsonl"), has_all("process 1: ", "gone.jsonl"));
  const auto other =
      folder_.write("other.jsonl", read_lines(absl::StrCat(kCases, "pairs.jsonl"))[0].dump());
  EXPECT_THAT(with_second_on(other), has_all("process 1 differs from process 0 in its data"));
  EXPECT_THAT(with_second_on("7", "--seed"), has_all("process 1 differs", "the key seed"));
  ASSERT_EQ(command("./job.plan", {"--output_dir", "trained"}).status, 0);
  EXPECT_THAT(with_second_on("trained", "--model_name_or_path"), has_all("its starting weights"));
}

TEST_F(MpiTest, AStepThatIsNotFiniteStopsAllWithOneMessage) {
  compile_plan(with(pipeline(2), {{"loss_type", "ipo"}, {"beta", 1e-300}}));
  const CommandResult result = mpirun(2, {"./job.plan"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.error, has_all("step 1", "gradient of lm_head.weight"));
  EXPECT_EQ(result.error.find("step 1"), result.error.rfind("step 1"));
}

}  // namespace
}  // namespace lockstep::testing

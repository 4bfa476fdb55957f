// One of two processes meets a fault, at each place where a rank reads or writes. Both must end,
// with its message. The seconds that each job took are among the test's properties.
#include <chrono>

#include <sys/stat.h>

#include "runtime/io/safetensors.h"
#include "test/faults/faults_fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr char kEmbedding[] = "model.embed_tokens.weight";
constexpr char kAfterHeader[] = "FAULT_SPARES=1";

// See failing_disk.cc.
struct DiskFault {
  const char* name;
  int process;
  std::string kind;
  std::string path;
  std::string message;
  Words keys;
  std::string when = "FAULT_AFTER=";
};

class MpiFaultsTest : public FaultsFixture {
 protected:
  // Each of the two is the words of `env` for that process.
  pid_t launch_both(const Words& first, const Words& second) {
    const Words env = {"/usr/bin/env", "LOCKSTEP_CACHE="};
    Words arguments = mpirun_arguments(1, env + first + Words{":", "-n", "1"} + env + second);
    std::ranges::find(arguments, "--timeout")[1] = "90";
    start_ = Clock::now();
    return launch(LOCKSTEP_MPIRUN, arguments);
  }

  static Words runner(const Words& keys = {}) {
    return Words{program_path("lockstep-run"), "job.plan"} + keys;
  }

  void expect_both_end(const std::string& name, pid_t job, const std::string& message) {
    const CommandResult result = wait_for(job);
    RecordProperty(name,
                   absl::StrCat(std::chrono::duration<double>(Clock::now() - start_).count()));
    EXPECT_THAT(result.status, ::testing::AnyOf(1, 2)) << name << ": not mpirun's time limit";
    EXPECT_THAT(result.error, ::testing::ContainsRegex(message)) << name;
  }

  void inject(const DiskFault& fault) {
    fs::remove_all(folder_ / "out");
    const Words sound = runner(fault.keys);
    const Words faulty = Words{preload("failing_disk"), "FAULT=" + fault.kind,
                               "FAULT_PATH=" + fault.path, fault.when} +
                         sound;
    expect_both_end(fault.name,
                    fault.process == 0 ? launch_both(faulty, sound) : launch_both(sound, faulty),
                    fault.message);
  }

  // Changes one weight in a copy of the folder, away from the first, middle and last rows.
  void copy_with_another_weight(const std::string& source, const std::string& copy) {
    fs::create_directories(folder_ / copy);
    fs::copy(folder_ / source, folder_ / copy, fs::copy_options::recursive);
    const int64_t start = WeightReader::open(folder_ / copy)->tensors().at(kEmbedding).offset;
    overwrite(copy + "/model.safetensors", start + 1000, "abc");
  }

  Clock::time_point start_;
};

// Prepared rows lie in a temporary file that has no name any more.
TEST_F(MpiFaultsTest, AReadThatFails) {
  compile_plan({"--devices", "2"});
  const std::string unread = "process 1: .* a temporary file cannot be read back";
  const std::string logged = "FAULT_AFTER=out/metrics.jsonl";
  inject({"data_file", 1, "read", "rows.jsonl", "process 1: .*rows.jsonl"});
  inject({"weights", 1, "read", "model/model.safetensors", "process 1: .*model.safetensors"});
  inject({"training_rows", 1, "read", "(deleted)", unread, {}, logged});
  expect_last_step_is_saved();
  const Words evaluates = {"--do_eval", "--dev_dataset_path=rows.jsonl", "--eval_steps=1"};
  inject({"evaluation_rows", 1, "read", "(deleted)", unread, evaluates, logged});
  expect_last_step_is_saved();

  fs::rename(folder_ / "out", folder_ / "earlier");
  const Words resumes = {"--resume_from_checkpoint=earlier/checkpoint-1"};
  inject({"checkpoint_read", 1, "read", "second_moment", "process 1: .*second_moment", resumes});
  const Words predicts = {"--do_predict", "--test_dataset_path=rows.jsonl"};
  inject(
      {"test_rows", 1, "read", "(deleted)", unread, predicts, "FAULT_AFTER=out/model.safetensors"});
}

TEST_F(MpiFaultsTest, ARowThatCannotBeReadWhileThePeerReadsSlowlyLosesNoStep) {
  compile_plan({"--devices=2", "--global_batch_size=2"});
  const Words disk = {preload("failing_disk"), "FAULT_PATH=(deleted)",
                      "FAULT_AFTER=out/metrics.jsonl"};
  expect_both_end(
      "slow_peer",
      launch_both(disk + Words{"FAULT=stall"} + runner(), disk + Words{"FAULT=read"} + runner()),
      "process 1: .* cannot be read back");
  expect_last_step_is_saved();
}

TEST_F(MpiFaultsTest, AWriteThatFails) {
  compile_plan({"--tensor_parallel_degree", "2"});
  for (const auto& [name, process] : {std::pair("checkpoint_first", 0), {"checkpoint_second", 1}}) {
    inject({name, process, "write", "first_moment", "step 2: no checkpoint was saved.*first_moment",
            Words{"--save_steps=2"}});
    EXPECT_FALSE(fs::exists(folder_ / "out/checkpoint-2"));
  }
  inject({"metrics", 0, "write", "metrics.jsonl", "metrics.jsonl: could not add a line"});
  inject({"events",
          0,
          "write",
          "tfevents",
          "tfevents.*cannot be written",
          {},
          "FAULT_AFTER=out/metrics.jsonl"});
  inject({"model",
          0,
          "write",
          "out/model.safetensors",
          "model.safetensors: cannot be written",
          {},
          kAfterHeader});
  inject({"summary", 0, "write", "summary.json", "summary.json: cannot be written"});
}

// Process 1 sends its shards, which process 0 no longer takes, as it has stopped at its own.
TEST_F(MpiFaultsTest, AnExceptionWhileThePeerWaitsInATransfer) {
  compile_plan({"--tensor_parallel_degree", "2"});
  inject({"exception", 0, "throw", "out/model.safetensors", "ran out of memory", {}, kAfterHeader});
}

// Nobody writes to the pipe, which stands for hours of tokenizing.
TEST_F(MpiFaultsTest, AnErrorWhileThePeerIsBusy) {
  compile_plan({"--devices", "2"});
  ASSERT_EQ(mkfifo((folder_ / "pipe.jsonl").c_str(), 0600), 0);
  expect_both_end("busy_peer",
                  launch_both(runner({"--train_dataset_path=pipe.jsonl"}),
                              runner({"--train_dataset_path=gone.jsonl"})),
                  "process 1: .*gone.jsonl");
}

// Only samples of a large corpus are checked before training. Here the change comes after that.
TEST_F(MpiFaultsTest, OneHostsCopyOfTheCorpusChanges) {
  const std::string corpus = absl::StrCat(kCases, "corpus");
  compile_plan({"--devices=2", "--task=pretrain", "--split=1,0,0", "--max_steps=1000"});
  const auto damage = [&](const char* name, uint16_t id, size_t count, const char* message) {
    fs::remove_all(folder_ / "out");
    fs::copy(corpus, folder_ / name);
    const pid_t job = launch_both(runner({"--train_dataset_path", corpus}),
                                  runner({"--train_dataset_path", name}));
    wait_for_text("out/metrics.jsonl", "loss");
    start_ = Clock::now();
    const std::string file = absl::StrCat(name, "/tokens.bin");
    const std::vector ids(count, id);
    overwrite(file, 0, {reinterpret_cast<const char*>(ids.data()), count * sizeof(id)});
    fs::resize_file(folder_ / file, count * sizeof(id));
    expect_both_end(name, job, message);
    expect_last_step_is_saved();
  };
  const size_t tokens = fs::file_size(corpus + "/tokens.bin") / sizeof(uint16_t);
  damage("bad_id", 600, tokens, "process 1: bad_id/tokens.bin: the token at byte .* is 600");
  damage("other_id", 7, tokens,
         "process 1 differs from process 0 in its data, at .*corpus .tokens");
  damage("cut_short", 0, 0, "process 1: cut_short/tokens.bin: cannot be read at byte");
}

TEST_F(MpiFaultsTest, OneHostsCopyOfTheWeightsDiffers) {
  compile_plan({"--devices", "2", "--bf16", "--sharding", "stage1"});
  copy_with_another_weight("model", "other");
  expect_both_end("other_weights", launch_both(runner(), runner({"--model_name_or_path=other"})),
                  absl::StrCat("process 1 differs .* starting weights, at ", kEmbedding));

  fs::copy(folder_ / "model", folder_ / "same");
  const CommandResult result = wait_for(launch_both(
      runner({"--save_steps=2"}), runner({"--save_steps=2", "--model_name_or_path=same"})));
  ASSERT_EQ(result.status, 0) << result.error;

  // Process 0 owns the changed weight, and process 1 holds only a rounded copy of it.
  copy_with_another_weight("out/checkpoint-2", "copy/checkpoint-2");
  expect_both_end("other_checkpoint",
                  launch_both(runner({"--resume_from_checkpoint=out/checkpoint-2"}),
                              runner({"--resume_from_checkpoint=copy/checkpoint-2"})),
                  absl::StrCat("processes 0 and 1 read different values of ", kEmbedding));
}

}  // namespace
}  // namespace lockstep::testing

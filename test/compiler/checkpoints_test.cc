// Runs that stop and go on. scripts/check_kills.py adds kills at random moments.
#include <csignal>

#include "runtime/checkpoint/checkpoint_folder.h"
#include "runtime/io/file.h"
#include "runtime/io/folder_lock.h"
#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

class CheckpointsTest : public JobTest {
 protected:
  absl::Status start(const Json& keys = Json::object()) {
    return train_into("out", file_, with(keys_, keys));
  }

  // Leaves `out` as a kill some time after this step's checkpoint would.
  void rewind_to(int64_t step) {
    fs::remove(folder_ / "out/summary.json");
    fs::remove(folder_ / "out/model.safetensors");
    for (const int64_t later : list_checkpoints(folder_ / "out")) {
      if (later > step) {
        fs::remove_all(checkpoint_path(folder_ / "out", later));
      }
    }
  }

  ::testing::AssertionResult equals_unbroken_run() {
    return same_bits(run(file_, keys_), Outcome::read(folder_ / "out"));
  }

  void flip_a_bit(const std::string& name, size_t from_end) {
    std::string bytes = read_file(folder_ / name).value();
    bytes[bytes.size() - from_end] ^= 1;
    folder_.write(name, bytes);
  }

  fs::path file_ = small_job({{"tie_word_embeddings", true}});
  // The steps cross an epoch's end, after which the rows are shuffled anew.
  Json keys_ = {
      {"max_steps", 6}, {"save_steps", 2}, {"global_batch_size", 8}, {"zero_padding", false}};
};

// torchtitan 811, where the position in the data was lost.
TEST_F(CheckpointsTest, ARunSavedOnFourRanksGoesOnWithTwo) {
  // The second launch's accumulation would give another batch, and the checkpoint's holds.
  Json job = read_json_document(file_)->object;
  job.erase("global_batch_size");
  file_ = folder_.write("job.json", job.dump());
  keys_.erase("global_batch_size");
  ASSERT_OK(start({{"devices", 4}, {"gradient_accumulation_steps", 2}}));
  rewind_to(2);
  ASSERT_OK(start({{"devices", 2}, {"gradient_accumulation_steps", 2}}));
  EXPECT_THAT(log_.str(), has_all("Resuming from", "checkpoint-2"));
  keys_["global_batch_size"] = 8;
  EXPECT_TRUE(equals_unbroken_run());
}

TEST_F(CheckpointsTest, EveryLayoutWritesTheSameFilesAndReadsThem) {
  // The first steps overflow, so that the loss scale and the count of updates matter.
  keys_.update({{"fp16", true}, {"scale_loss", 1 << 22}});
  const Json every_axis =
      with(pipeline(2), {{"devices", 8}, {"tensor_parallel_degree", 2}, {"sharding", "stage1"}});
  for (const bool is_llama : {true, false}) {
    file_ = is_llama ? file_ : small_chatglm2_job(Json::object());
    ASSERT_OK(start({{"overwrite_output_dir", true}}));
    const Outcome unbroken = Outcome::read(folder_ / "out");
    ASSERT_TRUE(unbroken.metrics.front().at("grad_norm").is_null());
    ASSERT_TRUE(unbroken.metrics.at(3).at("grad_norm").is_number());
    const auto moments = [&] {
      return read_file(folder_ / "out/checkpoint-6/first_moment/model.safetensors").value();
    };
    const std::string expected = moments();
    for (const Json& layout :
         {every_axis,
          with(every_axis, {{"engine", is_llama ? "manual" : "auto"}, {"recompute", true}}),
          Json{{"devices", 4}, {"sharding", "stage3"}}, Json{{"tensor_parallel_degree", 4}}}) {
      rewind_to(4);
      ASSERT_OK(start(layout));
      EXPECT_TRUE(same_bits(unbroken, Outcome::read(folder_ / "out"))) << layout;
      EXPECT_TRUE(moments() == expected) << layout;
    }
  }
}

TEST_F(CheckpointsTest, ResumingNotesEachSettingThatChangesTheBits) {
  const auto resume = [&](const std::string& key) {
    const CommandResult result = command(
        "lockstep", {"train", file_, "--output_dir=resumed",
                     "--resume_from_checkpoint=out/checkpoint-2", "--zero_padding=false", key});
    EXPECT_EQ(result.status, 0) << result.error;
    return result.out + result.error;
  };
  ASSERT_EQ(command("lockstep",
                    {"train", file_, "--output_dir=out", "--save_steps=2", "--zero_padding=false"})
                .status,
            0);
  EXPECT_THAT(resume("--bf16"), has_all("bf16 was false and is true", "other bits"));
  EXPECT_THAT(resume("--numerics=fast"), has_all(R"(numerics was "exact" and is "fast")"));
  EXPECT_THAT(resume("--max_tensor_parallel_degree=2"),
              has_all("max_tensor_parallel_degree was 4 and is 2"));
  EXPECT_THAT(resume("--max_context_parallel_degree=2"),
              has_all("max_context_parallel_degree was 1 and is 2"));
  EXPECT_THAT(resume("--beta=0.5"), has_all("beta was 0.1 and is 0.5"));
  for (const char* key : {"--tensor_parallel_degree=2", "--max_tensor_parallel_degree=4"}) {
    EXPECT_THAT(resume(key), ::testing::Not(has_all("other bits"))) << key;
  }
}

TEST_F(CheckpointsTest, UnderFastNumericsAnotherLayoutGetsANote) {
  keys_["numerics"] = "fast";
  ASSERT_OK(start());
  rewind_to(4);
  ASSERT_OK(start({{"devices", 2}}));
  EXPECT_THAT(log_.str(), has_all("layout was tensor 1 x data 1", "and is tensor 1 x data 2"));
}

TEST_F(CheckpointsTest, ADamagedOneFallsBackToTheOneBefore) {
  ASSERT_OK(start());
  const std::vector<std::function<void()>> damages = {
      [&] { flip_a_bit("out/checkpoint-4/model.safetensors", 9); },
      [&] { flip_a_bit("out/checkpoint-4/second_moment/model.safetensors", 9); },
      [&] { flip_a_bit("out/checkpoint-4/state.json", 99); },
      [&] { fs::resize_file(folder_ / "out/checkpoint-4/first_moment/model.safetensors", 5000); },
      [&] { fs::remove(folder_ / "out/checkpoint-4/state.json"); }};
  for (const auto& damage : damages) {
    rewind_to(4);
    damage();
    ASSERT_OK(start({{"devices", 2}, {"sharding", "stage1"}}));
    EXPECT_THAT(log_.str(), has_all("checkpoint-4 is damaged", "Resuming from", "checkpoint-2."));
    EXPECT_TRUE(equals_unbroken_run());
  }
}

TEST_F(CheckpointsTest, WithNoWholeOneLeftNothingIsTouched) {
  ASSERT_OK(start());
  rewind_to(2);
  flip_a_bit("out/checkpoint-2/model.safetensors", 1);
  EXPECT_THAT(refusal_message(start()),
              has_all("checkpoint-2 is damaged", "checksum", "resume_from_checkpoint false"));
  EXPECT_EQ(read_lines(folder_ / "out/metrics.jsonl").size(), 6);
  ASSERT_OK(start({{"resume_from_checkpoint", false}}));
  EXPECT_TRUE(fs::exists(folder_ / "out/previous-1/checkpoint-2"));
}

TEST_F(CheckpointsTest, WhatAKillLeavesHalfWrittenIsIgnored) {
  ASSERT_OK(start());
  rewind_to(4);
  fs::rename(folder_ / "out/checkpoint-4", folder_ / "out/checkpoint-4.incomplete");
  fs::resize_file(folder_ / "out/metrics.jsonl", fs::file_size(folder_ / "out/metrics.jsonl") - 30);
  ASSERT_OK(start());
  EXPECT_TRUE(equals_unbroken_run());
  EXPECT_FALSE(fs::exists(folder_ / "out/checkpoint-4.incomplete"));
}

TEST_F(CheckpointsTest, AnotherModelDataOrBatchIsRefused) {
  ASSERT_OK(start());
  const auto refuse = [&](const Json& keys) { return refusal_message(start(keys)); };
  const auto other =
      folder_.write("other.jsonl", read_lines(absl::StrCat(kCases, "pairs.jsonl"))[0].dump());
  EXPECT_THAT(refuse({{"hidden_size", 64}}), has_all("checkpoint-6", "config.json"));
  EXPECT_THAT(refuse({{"seed", 1}}), has_all("starting weights"));
  EXPECT_THAT(refuse({{"train_dataset_path", other.string()}}), has_all("its training data"));
  EXPECT_THAT(refuse({{"dataloader_shuffle", false}}), has_all("order of rows"));
  EXPECT_THAT(refuse({{"global_batch_size", 4}}), has_all("4 rows a step", "has 8"));
  EXPECT_THAT(refuse({{"max_steps", 5}}), has_all("is past the 5 steps"));
  EXPECT_TRUE(equals_unbroken_run());
}

TEST_F(CheckpointsTest, OnlyTheNewestAreKept) {
  ASSERT_OK(start({{"save_steps", 1}, {"save_total_limit", 2}}));
  EXPECT_THAT(list_checkpoints(folder_ / "out"), ElementsAre(6, 5));
}

TEST_F(CheckpointsTest, AWriteThatFailsKeepsTheLastGoodOne) {
  keys_["save_total_limit"] = 1;
  ASSERT_OK(start({{"save_total_limit", -1}}));
  rewind_to(2);
  const std::string job =
      folder_.write("job.json", with(read_json_document(file_)->object, keys_).dump());
  // A limit on the size of files fails writes as a full disk does, and needs no rights.
  const CommandResult result =
      command("/bin/sh", {"-c", "ulimit -f 64; exec \"$0\" train \"$1\" --output_dir out",
                          program_path("lockstep"), job});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.error, has_all("step 4: no checkpoint was saved", "File too large"));
  EXPECT_THAT(list_checkpoints(folder_ / "out"), ElementsAre(2));
  ASSERT_OK(start());
  EXPECT_TRUE(equals_unbroken_run());
}

TEST_F(CheckpointsTest, SigtermAndCtrlCSaveAndExit) {
  for (const int signal : {SIGTERM, SIGINT}) {
    fs::remove_all(folder_ / "out");
    const pid_t process = launch("lockstep", {"train", file_, "--output_dir", "out", "--devices",
                                              "2", "--max_steps", "1000000", "--tensor_digests"});
    wait_for_file("out/digests.jsonl");
    kill(process, signal);
    const CommandResult result = wait_for(process);
    const auto steps = std::ssize(read_lines(folder_ / "out/metrics.jsonl"));
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.error, has_all(absl::StrCat("Stopped by a signal after step ", steps)));
    EXPECT_THAT(list_checkpoints(folder_ / "out"), ElementsAre(steps));
    keys_ = {{"max_steps", steps + 1}, {"decay_steps", 1000000}};
    ASSERT_OK(start());
    EXPECT_TRUE(equals_unbroken_run());
  }
}

TEST_F(CheckpointsTest, CtrlCSavesAlthoughItAlsoEndsTheReaderOfTheLog) {
  const pid_t process =
      launch("/bin/sh", {"-c",
                         "(\"$0\" train \"$1\" --output_dir out --max_steps 1000000 & echo $! > "
                         "pid; wait) | (head -n 3 >&2; exec <&-; touch gone)",
                         absl::StrCat(LOCKSTEP_BIN_DIR, "/lockstep"), file_});
  wait_for_file("gone");
  kill(std::stoi(read_file(folder_ / "pid").value()), SIGTERM);
  EXPECT_THAT(wait_for(process).error, has_all("Stopped by a signal"));
  EXPECT_FALSE(list_checkpoints(folder_ / "out").empty());
}

TEST_F(CheckpointsTest, ASecondRunInTheSameFolderIsRefused) {
  ASSERT_OK(start());
  const FolderLock first_run(folder_ / "out");
  EXPECT_THAT(refusal_message(start()), has_all("another run is writing"));
  EXPECT_TRUE(equals_unbroken_run());
}

TEST_F(CheckpointsTest, ALinkToOneIsThatOne) {
  ASSERT_OK(start());
  rewind_to(4);
  fs::create_directory_symlink("out/checkpoint-4", folder_ / "latest");
  ASSERT_OK(start(
      {{"resume_from_checkpoint", (folder_ / "latest").string()}, {"overwrite_output_dir", true}}));
  EXPECT_THAT(list_checkpoints(folder_ / "out"), ElementsAre(6, 4, 2));
  EXPECT_TRUE(equals_unbroken_run());
}

// A checkpoint of each released format version stays here, with the job that wrote it.
TEST_F(CheckpointsTest, OneOfFormatVersionOneStillResumes) {
  file_ = absl::StrCat(kCases, "checkpoint_version_1/job.json");
  keys_ = Json::object();
  ASSERT_OK(start({{"resume_from_checkpoint", "checkpoint-2"}}));
  const Outcome resumed = Outcome::read(folder_ / "out");
  EXPECT_THAT(log_.str(), has_all("written with arithmetic_version 1", "has arithmetic_version 2"));
  EXPECT_EQ(resumed.metrics.front().at("step"), 3);
  // Its first two steps had other arithmetic than any run has now, so only their digests are exact.
  const std::vector<Json> unbroken = run(file_).metrics;
  EXPECT_NEAR(resumed.metrics.back().at("loss"), unbroken.back().at("loss"), 1e-4);
  ASSERT_OK(
      train_into("opened", file_, {{"resume_from_checkpoint", "checkpoint-2"}, {"max_steps", 2}}));
  const RunState saved = read_run_state(file_.parent_path() / "checkpoint-2").value();
  uint64_t digest = 0;
  for (const auto& [file, digests] : saved.digests) {
    for (const auto& [name, own] : digests) {
      digest += own;
    }
  }
  EXPECT_EQ(read_json_document(folder_ / "opened/summary.json")->object.at("state_digest"),
            format_digest(digest));
  EXPECT_TRUE(
      same_bits(resumed, run(file_, {{"resume_from_checkpoint", "checkpoint-2"}, {"devices", 2}})));
}

}  // namespace
}  // namespace lockstep::testing

#include "runtime/job/job.h"

#include "runtime/io/file.h"
#include "runtime/job/keys.h"
#include "test/support/paths.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

class JobTest : public ::testing::Test {
 protected:
  // `lines` start at line 3 of the file.
  absl::StatusOr<Job> read(const std::string& lines,
                           const std::vector<std::string>& arguments = {}) {
    const std::string text = absl::StrCat("{\n\"model_name_or_path\": \"m\"",
                                          lines.empty() ? "" : ",", "\n", lines, "}");
    return read_job(folder_.write("job.json", text), arguments);
  }

  ScratchFolder folder_;
};

TEST_F(JobTest, ReadsValuesAsPeopleWriteThem) {
  ASSERT_OK_AND_ASSIGN(const Job job, read(R"("zero_padding": "False", "reference_free": 1,
      "max_length": "64", "max_steps": 1e3, "beta": " 0.5", "memory_limit": "1.5 GiB", "seed": null,
      "tensor_parallel_degree": -1, "bf16": "false", "sharding": "")"));
  EXPECT_FALSE(job.zero_padding);
  EXPECT_TRUE(job.reference_free);
  EXPECT_EQ(job.max_seq_len, 64);
  EXPECT_EQ(job.max_prompt_len, 32);
  EXPECT_EQ(job.max_steps, 1000);
  EXPECT_EQ(job.beta, 0.5);
  EXPECT_EQ(job.memory_limit.bytes, int64_t{3} << 29);
  EXPECT_EQ(job.seed, 42);
  EXPECT_EQ(job.tensor_parallel_degree, 1);
}

TEST_F(JobTest, TheCommandLineWinsUnderAnyNameOfAKey) {
  ASSERT_OK_AND_ASSIGN(const Job job,
                       read(R"("max_seq_len": 64, "max_steps": 5)",
                            {"--max_length", "32", "--disable_tqdm", "--max_steps=-1"}));
  EXPECT_EQ(job.max_seq_len, 32);
  EXPECT_EQ(job.max_steps, -1);
  EXPECT_TRUE(job.disable_tqdm);
}

TEST_F(JobTest, ListsKeysThatCannotChangeTheResult) {
  ASSERT_OK_AND_ASSIGN(const Job job,
                       read(R"("use_fused_rope": true, "tensor_parallel_config": "x")"));
  EXPECT_THAT(job.inert_keys, ::testing::ElementsAre("tensor_parallel_config", "use_fused_rope"));
}

TEST_F(JobTest, RefusesAnUnknownKeyWithTheNearest) {
  EXPECT_THAT(refusal_message(read(R"("learning_rat": 1)")),
              has_all("job.json:3", "\"learning_rat\"", "Did you mean learning_rate"));
  EXPECT_THAT(refusal_message(read("", {"--max_step", "3"})), has_all("command line", "max_steps"));
  EXPECT_THAT(refusal_message(read("", {"stray"})), has_all("stray", "--key value"));
}

TEST_F(JobTest, RefusesABadValueWithWhatWouldDo) {
  EXPECT_THAT(refusal_message(read(R"("max_steps": 2.5)")),
              has_all("job.json:3: max_steps 2.5", "whole"));
  EXPECT_THAT(refusal_message(read(R"("adam_beta1": 1)")),
              has_all("adam_beta1 1", "from 0 to 0.9"));
  EXPECT_THAT(refusal_message(read(R"("zero_padding": 2)")),
              has_all("zero_padding 2", "true or false"));
  EXPECT_THAT(refusal_message(read(R"("lr_scheduler_type": "step")")),
              has_all("\"step\"", "cosine"));
  EXPECT_THAT(refusal_message(read("", {"--learning_rate", "nan"})),
              has_all("learning_rate nan", "number"));
  EXPECT_THAT(refusal_message(read("", {"--tensor_parallel_degree", "0"})),
              has_all("degree 0", "positive"));
  EXPECT_THAT(refusal_message(read("\"max_length\": 8,\n\"max_seq_len\": 9")),
              has_all("job.json:4", "job.json:3", "Keep one"));
}

TEST_F(JobTest, NeverIgnoresAFeatureThatItLacks) {
  for (const char* line :
       {R"("prefix_tuning": true)", R"("scale_rewards": "batch")",
        R"("sharding": "stage1 offload")", R"("use_galore": true)", R"("task": "ppo")"}) {
    EXPECT_THAT(refusal_message(read(line)), has_all("job.json:3", "this version")) << line;
  }
}

TEST_F(JobTest, TheDataKeysGiveTheTaskAndItsDefaults) {
  const auto facts = [&](const char* line) {
    const Job job = read(line).value();
    return std::tuple(job.task, job.zero_padding, job.continue_training, job.min_learning_rate);
  };
  EXPECT_EQ(facts(R"("train_dataset_path": "a")"), std::tuple("dpo", true, true, 0));
  EXPECT_EQ(facts(R"("dataset_name_or_path": "a")"), std::tuple("sft", false, true, 0));
  EXPECT_EQ(facts(R"("input_dir": "a")"), std::tuple("pretrain", false, false, 1e-5));
  EXPECT_EQ(facts(R"("input_dir": "a", "continue_training": 1, "min_learning_rate": 0)"),
            std::tuple("pretrain", false, true, 0));
}

TEST_F(JobTest, KeysThatContradictEachOtherAreRefused) {
  for (const char* line : {R"("loss_type": "orpo", "sft_loss_ratio": 0.5)", R"("do_train": false)",
                           R"("load_best_model_at_end": true)",
                           R"("do_eval": true, "metric_for_best_model": "accuracy")",
                           R"("task": "sft", "label_smoothing": 0.1)"}) {
    EXPECT_THAT(refusal_message(read(line)), has_all("job.json:3", ".\n  ")) << line;
  }
}

TEST(JobKeysTest, TheManualListsThemAsTheyAreParsed) {
  ASSERT_OK_AND_ASSIGN(const std::string page, read_file(source_path("docs/jobs.md")));
  EXPECT_TRUE(page.ends_with(describe_keys()))
      << "End docs/jobs.md with the output of `lockstep keys`.";
}

}  // namespace
}  // namespace lockstep::testing

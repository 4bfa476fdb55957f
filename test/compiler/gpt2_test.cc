#include "runtime/io/safetensors.h"
#include "test/compiler/job_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::HasSubstr;

class Gpt2Test : public JobTest {
 protected:
  const std::filesystem::path file_ = small_gpt2_job(Json::object());
  const Json sft_ = {{"task", "sft"}, {"train_dataset_path", absl::StrCat(kCases, "sft.jsonl")}};
};

TEST_F(Gpt2Test, EachKindOfDropoutChangesTrainingAndNoneChangesEvaluation) {
  const Json frozen = with(
      sft_,
      {{"learning_rate", 0}, {"do_eval", true}, {"dev_dataset_path", sft_["train_dataset_path"]}});
  const auto outcome = [&](double hidden, double attention) {
    return run(file_, with(frozen, {{"hidden_dropout_prob", hidden},
                                    {"attention_probs_dropout_prob", attention}}));
  };
  const Outcome plain = outcome(0, 0);
  for (const Outcome& dropped : {outcome(0.1, 0), outcome(0, 0.1)}) {
    EXPECT_NE(dropped.metrics.front().at("loss"), plain.metrics.front().at("loss"));
    EXPECT_EQ(dropped.metrics.back().at("eval_loss"), plain.metrics.back().at("eval_loss"));
  }
}

TEST_F(Gpt2Test, DpoHasNoDropoutUnlessItIsAskedFor) {
  const Outcome by_default = run(file_, {{"disable_dropout", nullptr}});
  EXPECT_NEAR(by_default.metrics.front().at("loss"), std::log(2), 1e-6);
  EXPECT_TRUE(same_bits(
      by_default, run(file_, {{"hidden_dropout_prob", 0}, {"attention_probs_dropout_prob", 0}})));
  EXPECT_NE(run(file_, {{"disable_dropout", false}}).metrics.front().at("rewards/margins"), 0);
}

TEST_F(Gpt2Test, ResumesOnAnotherLayoutWithTheSameMasks) {
  ASSERT_OK(train_into("whole", file_, with(sft_, {{"save_steps", 1}})));
  const Outcome resumed =
      run(file_,
          with(sft_, {{"resume_from_checkpoint", (folder_.path() / "whole/checkpoint-1").string()},
                      {"devices", 4},
                      {"tensor_parallel_degree", 2},
                      {"pipeline_parallel_degree", 2},
                      {"recompute", true}}));
  EXPECT_EQ(resumed.state_digest, Outcome::read(folder_.path() / "whole").state_digest);
}

TEST_F(Gpt2Test, SavesItsMatricesAsTransformersHasThem) {
  ASSERT_OK(train_into("saved", file_, sft_));
  const absl::StatusOr<WeightReader> reader = WeightReader::open(folder_.path() / "saved");
  ASSERT_OK(reader.status());
  EXPECT_EQ(reader->tensors().at("transformer.h.1.attn.c_attn.weight").shape,
            (std::vector<int64_t>{48, 144}));
  EXPECT_FALSE(reader->tensors().contains("lm_head.weight"));
}

TEST_F(Gpt2Test, RefusesWhatItCannotDo) {
  const auto error = [&](const std::filesystem::path& file, const Json& keys) {
    return std::string(train_into("refused", file, keys).message());
  };
  EXPECT_THAT(error(file_, {{"max_seq_len", 301}}), HasSubstr("at most 300"));
  EXPECT_THAT(error(small_gpt2_job({{"activation_function", "relu"}}), Json::object()),
              HasSubstr("activation_function"));
  EXPECT_THAT(error(small_gpt2_job({{"attn_pdrop", 1}}), Json::object()),
              HasSubstr("not a probability"));
  EXPECT_THAT(error(small_job(Json::object()), {{"hidden_dropout_prob", 0.1}}),
              HasSubstr("asks for dropout"));
}

}  // namespace
}  // namespace lockstep::testing

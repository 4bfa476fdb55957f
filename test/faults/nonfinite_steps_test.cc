// Gradients that no scale has room for.
#include "runtime/io/safetensors.h"
#include "test/faults/faults_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

// Token 7 gets an embedding of zeros. With the model's tiny epsilon, each norm that it passes then
// multiplies its gradient by 1e18. It starts line 7, which is the third row of step 2.
class NonfiniteStepsTest : public FaultsFixture {
 protected:
  void SetUp() override {
    FaultsFixture::SetUp();
    const auto embedding =
        WeightReader::open(folder_ / "model")->tensors().at("model.embed_tokens.weight");
    const int64_t row_bytes = embedding.shape.back() * int64_t{sizeof(float)};
    overwrite("model/model.safetensors", embedding.offset + 7 * row_bytes,
              std::string(row_bytes, 0));
  }

  CommandResult train(const Words& keys) {
    return command("lockstep", Words{"train", "job.json"} + keys);
  }

  const Json skips_ = {{"skip_nonfinite_steps", true}};
};

TEST_F(NonfiniteStepsTest, TheLastGoodStateIsSavedAndResumesWithTheStepSkipped) {
  compile_plan({"--devices=4", "--tensor_parallel_degree=2", "--sharding=stage3"});
  for (const CommandResult& result : {command("lockstep-run", {"job.plan"}), train({})}) {
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.error, has_all("step 2: the gradient of model.", "is not finite",
                                      "rows.jsonl:7 causes it. The step's other rows are finite",
                                      "skip_nonfinite_steps"));
    EXPECT_THAT(list_checkpoints(folder_ / "out"), ElementsAre(1));
  }
  const CommandResult resumed = command("lockstep-run", {"job.plan", "--skip_nonfinite_steps"});
  ASSERT_EQ(resumed.status, 0) << resumed.error;
  EXPECT_THAT(resumed.out, has_all("Resuming", "step 2 was skipped", "rows.jsonl:7"));
  EXPECT_THAT(resumed.out, ::testing::Not(has_all("other bits")));
  const Outcome outcome = Outcome::read(folder_ / "out");
  EXPECT_TRUE(outcome.metrics.at(1).at("grad_norm").is_null());
  EXPECT_TRUE(same_bits(outcome, run(job_, skips_)));
  EXPECT_TRUE(same_bits(outcome, run(job_, with(skips_, {{"engine", "manual"}, {"devices", 2}}))));
}

// The search for the row takes the step again without it, which must not count as an update.
TEST_F(NonfiniteStepsTest, ASkippedStepMovesNeitherWeightsNorAdamNorTheRate) {
  std::string rows = read_file(folder_ / "rows.jsonl").value();
  const size_t start = rows.find(R"({"input_ids":[5,)");
  rows.erase(start, rows.find(R"({"input_ids":[9,)") - start);
  const Json without_the_step = {{"train_dataset_path", folder_.write("less.jsonl", rows).string()},
                                 {"max_steps", 2}};
  for (const Json& mode : {Json{{"bf16", true}}, Json{{"numerics", "fast"}}}) {
    const Json keys = with(with(skips_, mode), {{"decay_steps", 3}});
    EXPECT_EQ(run(job_, keys).state_digest, run(job_, with(keys, without_the_step)).state_digest);
  }
}

TEST_F(NonfiniteStepsTest, PackedRowsAndWindowsAreNamedToo) {
  EXPECT_THAT(train({"--zero_padding", "--global_batch_size=2"}).error,
              has_all("rows.jsonl:7, ", "rows.jsonl:8, ", "rows.jsonl:9 causes it"));
  EXPECT_THAT(train({"--numerics=fast", "--output_dir=fast"}).error,
              has_all("The step's rows: ", "rows.jsonl:5; ", "rows.jsonl:8."));
  EXPECT_THAT(train({"--task=pretrain", "--continue_training", "--split=1,0,0", "--max_seq_len=6",
                     "--output_dir=corpus"})
                  .error,
              has_all("rows.jsonl (tokens 36 to 42, which start in sequence 6) causes it"));
}

TEST_F(NonfiniteStepsTest, EarlierCheckpointsStayAsTheModelMayHaveDivergedSince) {
  EXPECT_THAT(
      train({"--global_batch_size=2", "--save_steps=2", "--save_total_limit=1", "--max_steps=6"})
          .error,
      has_all("The state after step 3 is saved"));
  EXPECT_THAT(list_checkpoints(folder_ / "out"), ElementsAre(3, 2));
}

TEST_F(NonfiniteStepsTest, SoTheyDoWhileStepsAreSkipped) {
  train({"--save_steps=1", "--save_total_limit=1", "--max_steps=2", "--skip_nonfinite_steps"});
  EXPECT_THAT(list_checkpoints(folder_ / "out"), ElementsAre(2, 1));
}

TEST_F(NonfiniteStepsTest, AWeightThatSpoilsNoStepIsNamedAtTheEnd) {
  const auto embedding =
      WeightReader::open(folder_ / "model")->tensors().at("model.embed_tokens.weight");
  const int64_t row_bytes = embedding.shape.back() * int64_t{sizeof(float)};
  overwrite("model/model.safetensors", embedding.offset + 500 * row_bytes, "\xff\xff\xff\x7f");
  EXPECT_THAT(train({"--max_steps=1"}).out,
              has_all("warning: the final model's model.embed_tokens.weight is not finite"));
}

TEST_F(NonfiniteStepsTest, ARunThatSkipsEveryStepStops) {
  folder_.write("bad.jsonl", read_lines(folder_ / "rows.jsonl").at(6).dump());
  const CommandResult result =
      train({"--train_dataset_path=bad.jsonl", "--max_steps=1000", "--skip_nonfinite_steps"});
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.error, has_all("step 20: 20 steps in a row were not finite"));
}

}  // namespace
}  // namespace lockstep::testing

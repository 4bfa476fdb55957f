// Evaluation, prediction, epochs and the best model. curves_test.cc holds the values against
// PyTorch's.
#include <cmath>

#include "runtime/checkpoint/checkpoint_folder.h"
#include "runtime/io/file.h"
#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

class EvaluationTest : public JobTest {
 protected:
  static Json sft(const Json& keys) {
    return with(with(task_keys("sft"), {{"do_eval", true}}), keys);
  }

  std::vector<int> steps_with(const std::string& output, const char* metric) {
    std::vector<int> steps;
    for (const Json& line : read_lines(folder_ / output / "metrics.jsonl")) {
      if (line.contains(metric)) {
        steps.push_back(line.at("step"));
      }
    }
    return steps;
  }

  Json summary(const std::string& output) {
    return read_json_document(folder_ / output / "summary.json").value().object;
  }

  const std::filesystem::path file_ = small_job({{"num_hidden_layers", 4}});
};

TEST_F(EvaluationTest, EveryLayoutAndEngineGivesTheSameValues) {
  const Json every_axis = with(pipeline(2), {{"devices", 8},
                                             {"tensor_parallel_degree", 2},
                                             {"sequence_parallel", true},
                                             {"sharding", "stage1"}});
  for (const char* task : {"dpo", "sft", "pretrain"}) {
    // Six rows a batch leave the last one part empty.
    const Json keys = with(task_keys(task), {{"eval_steps", 1},
                                             {"do_eval", true},
                                             {"eval_iters", 6},
                                             {"max_steps", 2},
                                             {"global_batch_size", 6},
                                             {"bf16", true}});
    const Outcome one_device = run(file_, keys);
    ASSERT_TRUE(one_device.metrics.at(1).contains("eval_loss"));
    for (const Json& layout :
         {every_axis, with(every_axis, {{"engine", "manual"}}),
          with(pipeline(2, "ZBV"), {{"devices", 6}, {"sharding", "stage3"}}),
          with(pipeline(2, "VPP"), {{"per_device_train_batch_size", 2}, {"recompute", true}})}) {
      EXPECT_TRUE(same_bits(one_device, run(file_, with(keys, layout)))) << task << layout;
    }
  }
}

TEST_F(EvaluationTest, ItLeavesTrainingAlone) {
  const Outcome evaluated = run(file_, sft({{"eval_steps", 1}}));
  EXPECT_EQ(evaluated.state_digest, run(file_, task_keys("sft")).state_digest);
}

TEST_F(EvaluationTest, StrategiesGoByStepsOrEpochs) {
  // 32 rows make three steps an epoch.
  const Json keys = sft({{"global_batch_size", 12}, {"max_steps", -1}, {"num_train_epochs", 2.5}});
  ASSERT_OK(train_into("epochs", file_,
                       with(keys, {{"evaluation_strategy", "epoch"}, {"save_strategy", "epoch"}})));
  EXPECT_THAT(steps_with("epochs", "eval_loss"), ElementsAre(3, 6, 8));
  EXPECT_THAT(list_checkpoints(folder_ / "epochs"), ElementsAre(8, 6, 3));
  ASSERT_OK(train_into("steps", file_, with(keys, {{"eval_steps", 4}})));
  EXPECT_THAT(steps_with("steps", "eval_ppl"), ElementsAre(4, 8));
}

TEST_F(EvaluationTest, TheBestCheckpointIsKeptAndBecomesTheModel) {
  // The loss falls, so by this rule the first evaluation is the best.
  const Json keys = sft({{"eval_steps", 1},
                         {"save_steps", 1},
                         {"save_total_limit", 1},
                         {"load_best_model_at_end", true},
                         {"greater_is_better", true},
                         {"test_dataset_path", task_keys("sft")["dev_dataset_path"]},
                         {"do_predict", true}});
  ASSERT_OK(train_into("out", file_, with(keys, {{"tensor_parallel_degree", 2}})));
  EXPECT_THAT(list_checkpoints(folder_ / "out"), ElementsAre(3, 1));
  EXPECT_TRUE(read_file(folder_ / "out/model.safetensors") ==
              read_file(folder_ / "out/checkpoint-1/model.safetensors"));
  const Json first = read_lines(folder_ / "out/metrics.jsonl").at(1).at("eval_loss");
  EXPECT_EQ(summary("out").at("best_metric"), first);
  EXPECT_EQ(summary("out").at("test_loss"), first);
}

TEST_F(EvaluationTest, ASavedModelCanBeEvaluatedWithoutTraining) {
  ASSERT_OK(train_into("trained", file_, sft(Json::object())));
  ASSERT_OK(train_into("evaluated", file_,
                       sft({{"do_train", false},
                            {"continue_training", true},
                            {"model_name_or_path", (folder_ / "trained").string()}})));
  EXPECT_EQ(summary("evaluated").at("eval_loss"), summary("trained").at("eval_loss"));
  EXPECT_FALSE(std::filesystem::exists(folder_ / "evaluated/model.safetensors"));
}

TEST_F(EvaluationTest, EvaluatingInATrainedFolderLeavesItsFilesAlone) {
  ASSERT_OK(train_into("out", file_, sft({{"save_steps", 3}})));
  const Outcome trained = Outcome::read(folder_ / "out");
  ASSERT_OK(train_into("out", file_, sft({{"do_train", false}, {"resume_from_checkpoint", true}})));
  EXPECT_TRUE(same_bits(trained, Outcome::read(folder_ / "out")));
  EXPECT_EQ(summary("out/evaluation").at("eval_loss"), summary("out").at("eval_loss"));
  EXPECT_EQ(command("lockstep", {"compare", "out/evaluation", "out/evaluation"}).status, 0);
}

TEST_F(EvaluationTest, ARunThatResumesAtItsEndEvaluatesOnceAndAfresh) {
  ASSERT_OK(train_into("out", file_, sft({{"save_steps", 3}})));
  const Json on_all = summary("out").at("eval_loss");
  ASSERT_OK(train_into("out", file_, sft({{"eval_iters", 1}})));
  EXPECT_NE(summary("out").at("eval_loss"), on_all);
  EXPECT_THAT(steps_with("out", "eval_loss"), ElementsAre(3));
}

TEST_F(EvaluationTest, ADamagedBestCheckpointDoesNotCostTheLastWeights) {
  const Json keys = sft({{"eval_steps", 1},
                         {"save_steps", 1},
                         {"load_best_model_at_end", true},
                         {"greater_is_better", true}});
  ASSERT_OK(train_into("out", file_, keys));
  std::filesystem::resize_file(folder_ / "out/checkpoint-1/model.safetensors", 4000);
  EXPECT_THAT(std::string(train_into("out", file_, keys).message()),
              has_all("checkpoint-1 is damaged", "load_best_model_at_end false"));
  EXPECT_TRUE(read_file(folder_ / "out/model.safetensors") ==
              read_file(folder_ / "out/checkpoint-3/model.safetensors"));
}

// TRL 5662.
TEST_F(EvaluationTest, APromptLongerThanTheRowStaysFiniteAndIsCounted) {
  std::vector labels(200, -100);
  labels.back() = 7;
  const auto data = folder_.write(
      "long.jsonl", Json{{"input_ids", std::vector(200, 7)}, {"labels", labels}}.dump());
  ASSERT_OK(train_into("out", file_, sft({{"dev_dataset_path", data.string()}})));
  EXPECT_TRUE(std::isfinite(summary("out").at("eval_loss").get<double>()));
  EXPECT_THAT(log_.str(), ::testing::ContainsRegex("long.jsonl.*[Cc]ut"));
}

}  // namespace
}  // namespace lockstep::testing

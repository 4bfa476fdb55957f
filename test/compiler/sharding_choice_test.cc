// "parallelize": "auto", which ignores the model's annotations.
#include <random>

#include "compiler/planner/planner.h"
#include "passes/layout/discrete_minimum.h"
#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {
namespace {

using ShardingChoiceTest = JobTest;

// For each weight that is split, along which dimension.
std::map<std::string, int> splits_in(const plan::Plan& plan) {
  std::map<std::string, int> splits;
  for (const plan::Global& global : plan.stages(0).globals()) {
    for (int dimension = 0;
         global.role() == plan::Global::PARAMETER && dimension < global.splits_size();
         ++dimension) {
      if (size_of(global.splits(dimension)) > 1) {
        splits[global.source()] = dimension;
      }
    }
  }
  return splits;
}

TEST_F(ShardingChoiceTest, BothModelsGetMegatronsPatternAndAreNoSlower) {
  for (const char* model : {"meta-llama/Meta-Llama-3-8B", "THUDM/chatglm2-6b"}) {
    for (const auto& [task, splits_sequences] :
         {std::pair("sft", false), {"sft", true}, {"dpo", false}, {"dpo", true}}) {
      const Json keys = {{"model_name_or_path", model},
                         {"task", task},
                         {"continue_training", false},
                         {"num_hidden_layers", 3},
                         {"max_seq_len", 4096},
                         {"bf16", true},
                         {"cluster", "8xA100-80"},
                         {"tensor_parallel_degree", 8},
                         {"sequence_parallel", splits_sequences},
                         {"recompute", false}};
      SCOPED_TRACE(keys.dump());
      const planner::AdviceOptions options = {.reads_data = false, .keeps_best_plan = true};
      const planner::Advice by_hand = planner::advise(job(kDpoCase, keys), options).value();
      const planner::Advice chosen =
          planner::advise(job(kDpoCase, with(keys, {{"parallelize", "auto"}})), options).value();
      EXPECT_EQ(splits_in(*chosen.best_plan), splits_in(*by_hand.best_plan));
      EXPECT_GT(splits_in(*chosen.best_plan).size(), 3 * 7);
      EXPECT_LE(chosen.ranking.finalists.front().time.total(),
                by_hand.ranking.finalists.front().time.total());
    }
  }
}

TEST_F(ShardingChoiceTest, ItGivesTheBitsOfOneDeviceWithoutARemark) {
  for (const auto& file : {small_job(Json::object()),
                           small_job({{"tie_word_embeddings", true}, {"num_key_value_heads", 1}}),
                           small_chatglm2_job(Json::object())}) {
    const Outcome one_device = run(file);
    for (const Json& layout :
         {Json{{"tensor_parallel_degree", 4}},
          with(pipeline(2), {{"tensor_parallel_degree", 2}, {"sequence_parallel", true}})}) {
      ASSERT_OK(train_into("out", file, with(layout, {{"parallelize", "auto"}})));
      EXPECT_THAT(log_.str(), ::testing::Not(has_all("remark")));
      EXPECT_TRUE(same_bits(one_device, Outcome::read(folder_ / "out"))) << layout;
    }
  }
}

TEST(DiscreteMinimumTest, FindsWhatTryingEverythingDoes) {
  constexpr int kChoices = 7;
  constexpr int kAssignments = 3 * 3 * 3 * 3 * 3 * 3 * 3;
  for (int seed = 0; seed < 20; ++seed) {
    std::mt19937 generator(seed);
    DiscreteMinimum problem;
    for (int choice = 0; choice < kChoices; ++choice) {
      problem.add_choice({0, 0, 0});
    }
    std::vector<std::tuple<int, int, std::array<double, 9>>> edges(11);
    for (auto& [first, second, costs] : edges) {
      first = static_cast<int>(generator() % kChoices);
      second = static_cast<int>((first + 1 + generator() % (kChoices - 1)) % kChoices);
      std::ranges::generate(costs, [&] { return generator() % 100; });
      problem.add_cost(first, second, [&](int one, int other) { return costs[3 * one + other]; });
    }
    const auto total = [&](const std::vector<int>& values) {
      double sum = 0;
      for (const auto& [first, second, costs] : edges) {
        sum += costs[3 * values[first] + values[second]];
      }
      return sum;
    };
    double least = INFINITY;
    for (int assignment = 0; assignment < kAssignments; ++assignment) {
      std::vector<int> values;
      for (int rest = assignment; values.size() < kChoices; rest /= 3) {
        values.push_back(rest % 3);
      }
      least = std::min(least, total(values));
    }
    EXPECT_EQ(total(problem.solve().value()), least);
  }
}

}  // namespace
}  // namespace lockstep::testing

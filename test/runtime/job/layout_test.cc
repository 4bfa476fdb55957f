#include "runtime/job/layout.h"

#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

absl::StatusOr<Layout> resolve(HeadCounts heads, const Json& keys) {
  Settings settings = {.job_name = "job.json"};
  settings.set("model_name_or_path", "model");
  for (const auto& [key, value] : keys.items()) {
    settings.set(key, value);
  }
  return resolve_layout(make_job(settings).value(), heads);
}

TEST(LayoutTest, GrainsComeFromTheModelAlone) {
  const std::pair<HeadCounts, int64_t> cases[] = {{{32, 8}, 8}, {{32, 2}, 8}, {{12, 4}, 4},
                                                  {{9, 3}, 3},  {{6, 3}, 6},  {{6, 6}, 2},
                                                  {{11, 11}, 1}};
  for (const auto& [heads, grains] : cases) {
    EXPECT_EQ(resolve(heads, Json::object())->grains, grains)
        << heads.query << "/" << heads.key_value;
    EXPECT_EQ(resolve(heads, {{"tensor_parallel_degree", grains}})->grains, grains);
  }
}

TEST(LayoutTest, TheGlobalBatchWinsOverTheAccumulation) {
  ASSERT_OK_AND_ASSIGN(const Layout layout, resolve({8, 4}, {{"devices", 6},
                                                             {"tensor_parallel_degree", 2},
                                                             {"per_device_train_batch_size", 2},
                                                             {"gradient_accumulation_steps", 7},
                                                             {"global_batch_size", 12}}));
  EXPECT_EQ(layout.describe(), "tensor 2 x data 3, 2 micro-batches of 2 rows");
  EXPECT_EQ(resolve({8, 4}, {{"devices", 2}, {"gradient_accumulation_steps", 7}})->global_batch(),
            14);
}

TEST(LayoutTest, ShardingTakesTheRanksThatAreLeftAndPlainDataTheRest) {
  const auto describe = [](Json keys) {
    keys.update({{"devices", 16}, {"pipeline_parallel_degree", 2}, {"sequence_parallel", 1}});
    return resolve({8, 4}, keys)->describe();
  };
  EXPECT_THAT(describe({{"sharding", "stage2"}}),
              has_all("tensor 1 x pipeline 2 (1F1B) x data 8 (stage2 on 8)"));
  EXPECT_THAT(
      describe({{"sharding", "stage1"}, {"sharding_parallel_degree", 2}, {"virtual_pp_degree", 3}}),
      has_all("(VPP, 6 chunks) x data 8 (stage1 on 2)"));
  EXPECT_THAT(
      describe(
          {{"sharding", "stage3"}, {"data_parallel_degree", 2}, {"tensor_parallel_degree", 2}}),
      has_all("sequence parallelism", "data 4 (stage3 on 2)"));
}

TEST(LayoutTest, FastNumericsHaveAGrainARankAndTakeAnyDegreeThatTheModelAllows) {
  EXPECT_EQ(resolve({6, 6}, {{"numerics", "fast"}, {"tensor_parallel_degree", 3}})->grains, 3);
  EXPECT_EQ(resolve({6, 6}, {{"numerics", "fast"}})->grains, 1);
}

TEST(LayoutTest, ADegreeThatDoesNotFitGetsThoseThatDo) {
  EXPECT_THAT(
      refusal_message(resolve({6, 3}, {{"tensor_parallel_degree", 4}})),
      has_all("tensor_parallel_degree 4", "6 attention heads in 3 KV groups", "fit: 1, 3, 6."));
  EXPECT_THAT(refusal_message(resolve({6, 6}, {{"tensor_parallel_degree", 3}})),
              has_all("fit: 1, 2.", "set max_tensor_parallel_degree to 3"));
  EXPECT_THAT(refusal_message(resolve(
                  {6, 6}, {{"tensor_parallel_degree", 2}, {"max_tensor_parallel_degree", 6}})),
              has_all("6 grains", "fit: 1, 3, 6."));
  EXPECT_THAT(refusal_message(resolve({9, 3}, {{"max_tensor_parallel_degree", 2}})),
              has_all("max_tensor_parallel_degree 2", "fit: 1, 3, 9."));
}

TEST(LayoutTest, DevicesAndRowsMustDivide) {
  EXPECT_THAT(refusal_message(resolve({8, 4}, {{"devices", 3}, {"tensor_parallel_degree", 2}})),
              has_all("devices 3", "multiple of 2"));
  EXPECT_THAT(refusal_message(resolve({8, 4}, {{"devices", 3}, {"global_batch_size", 8}})),
              has_all("global_batch_size 8", "3 data ranks", "set it to 9"));
}

}  // namespace
}  // namespace lockstep::testing

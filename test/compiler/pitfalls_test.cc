// Faults of layout that other trainers have shipped, each on a small input.
#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {
namespace {

class PitfallsTest : public JobTest {
 protected:
  void expect_same(const Json& model, const Json& keys, const std::vector<Json>& layouts) {
    expect_same_on(small_job(model), keys, layouts);
  }

  void expect_same_on(const std::filesystem::path& file, const Json& keys,
                      const std::vector<Json>& layouts) {
    const Outcome one_device = run(file, keys);
    for (const Json& layout : layouts) {
      EXPECT_TRUE(same_bits(one_device, run(file, with(keys, layout)))) << layout;
    }
  }

  // Pairs whose replies have these lengths, with ids below 257.
  Json pairs(const std::vector<int>& lengths) {
    std::string rows;
    for (const int length : lengths) {
      rows += Json{{"prompt_ids", {1, 0, length}},
                   {"chosen_ids", std::vector(length, 256)},
                   {"rejected_ids", std::vector(length, 128)}}
                  .dump() +
              "\n";
    }
    return {{"train_dataset_path", folder_.write("pairs.jsonl", rows).string()},
            {"zero_padding", false},
            {"global_batch_size", lengths.size()}};
  }
};

Json manual(const Json& keys) { return with(keys, {{"engine", "manual"}}); }

// Megatron-LM 1446. The rows' length is odd, and some rows have fewer tokens than ranks.
TEST_F(PitfallsTest, NormGradientsUnderSequenceParallelism) {
  const auto split = [](int degree) {
    return Json{{"tensor_parallel_degree", degree}, {"sequence_parallel", true}};
  };
  expect_same({{"num_attention_heads", 8}}, with(pairs({1, 2, 9}), {{"max_seq_len", 23}}),
              {split(2), manual(split(2)), split(8), manual(split(8))});
}

// Megatron-LM 1754.
TEST_F(PitfallsTest, AVocabularyThatTheDegreeDoesNotDivide) {
  expect_same({{"vocab_size", 257}}, pairs({3, 5}), {{{"tensor_parallel_degree", 2}}});
}

// Megatron-LM 844.
TEST_F(PitfallsTest, ATiedEmbeddingWithZeroAndAPipeline) {
  const auto sharded = [](const char* stage) {
    return with(pipeline(2), {{"devices", 4}, {"sharding", stage}});
  };
  expect_same({{"tie_word_embeddings", true}}, Json::object(),
              {sharded("stage1"), manual(sharded("stage1")), sharded("stage2"), sharded("stage3")});
}

// Megatron-LM 5100, with fewer micro-batches than stages and with a count that they do not divide.
TEST_F(PitfallsTest, FourStagesFinishUnderEverySchedule) {
  for (const int micro_batches : {1, 3, 10}) {
    std::vector<Json> layouts = {manual(pipeline(4))};
    for (const char* schedule : kScheduleNames) {
      layouts.push_back(pipeline(4, schedule));
    }
    expect_same({{"num_hidden_layers", 9}, {"hidden_size", 16}},
                {{"global_batch_size", micro_batches}, {"max_steps", 2}}, layouts);
  }
}

// bigcode's Megatron-LM 12, where the bias of shared keys and values drifted.
TEST_F(PitfallsTest, KeysAndValuesThatRanksShare) {
  const Json four = {{"tensor_parallel_degree", 4}};
  expect_same({{"num_key_value_heads", 2}}, {{"bf16", true}}, {four, manual(four)});
  expect_same_on(small_chatglm2_job(Json::object()), {{"bf16", true}},
                 {four, {{"tensor_parallel_degree", 8}, {"sequence_parallel", true}}});
}

// PaddleNLP 8593, where a model had no pipeline version.
TEST_F(PitfallsTest, EveryModelAndTaskOnEveryKindOfLayout) {
  std::vector<Json> layouts = {{{"tensor_parallel_degree", 2}, {"sequence_parallel", true}}};
  for (const char* schedule : kScheduleNames) {
    layouts.push_back(pipeline(2, schedule));
  }
  for (const char* stage : {"", "stage1", "stage2", "stage3"}) {
    layouts.push_back({{"devices", 2}, {"sharding", stage}});
  }
  for (const char* granularity : {"full", "full_attn", "core_attn"}) {
    layouts.push_back({{"recompute", true}, {"recompute_granularity", granularity}});
  }
  const Json common = {{"num_hidden_layers", 4}, {"max_steps", 2}, {"max_seq_len", 40}};
  for (const auto& file : {small_job(Json::object()), small_chatglm2_job(Json::object())}) {
    for (const char* task : {"dpo", "sft", "pretrain"}) {
      expect_same_on(file, with(common, task_keys(task)), layouts);
    }
  }
}

// torchtitan 1842. Pairs and tokens are both weighted by counts over the whole batch.
TEST_F(PitfallsTest, RepliesOfVeryDifferentLengths) {
  expect_same(Json::object(), with(pairs({1, 60}), {{"sft_loss_ratio", 1}}),
              {{{"per_device_train_batch_size", 2}}, {{"devices", 2}}, pipeline(2)});
  const auto example = [](int length) {
    return Json{{"input_ids", std::vector(length + 1, length)},
                {"labels", std::vector(length + 1, length)}}
               .dump() +
           "\n";
  };
  const auto data = folder_.write("examples.jsonl", example(1) + example(60));
  expect_same(Json::object(),
              {{"task", "sft"}, {"train_dataset_path", data.string()}, {"global_batch_size", 2}},
              {{{"per_device_train_batch_size", 2}}, {{"devices", 2}}, manual({{"devices", 2}})});
}

// DeepSpeed 7718. Three ranks divide none of the weights' dimensions but the hidden size.
TEST_F(PitfallsTest, TheGradientNormAtEveryZeroStage) {
  std::vector<Json> layouts;
  for (const char* stage : {"", "stage1", "stage2", "stage3"}) {
    layouts.push_back({{"devices", 3}, {"sharding", stage}});
    layouts.push_back({{"devices", 6}, {"sharding", stage}, {"sharding_parallel_degree", 2}});
  }
  expect_same({{"hidden_size", 40}}, {{"global_batch_size", 12}}, layouts);
}

TEST_F(PitfallsTest, MoreShardsThanAWeightHasRows) {
  const Json shards = {{"devices", 7}, {"sharding", "stage1"}};
  expect_same({{"hidden_size", 8}, {"num_key_value_heads", 1}},
              {{"global_batch_size", 7},
               {"max_tensor_parallel_degree", 2},
               {"fp16", true},
               {"scale_loss", 64}},
              {shards, manual(shards), with(shards, {{"sharding", "stage3"}})});
}

}  // namespace
}  // namespace lockstep::testing

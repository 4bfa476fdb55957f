// Draws models, precisions and layouts from the whole cross product, and holds each against one
// device. LOCKSTEP_DRAWS sets how many; draw N is the same whatever that is.
#include <random>

#include "absl/strings/numbers.h"

#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {
namespace {

constexpr int kMostRanks = 16;

struct Heads {
  int query, key_value, size, grains;
  std::vector<int> degrees;
};

class Draw {
 public:
  explicit Draw(int seed) : generator_(seed) {
    const Heads heads = one_of<Heads>({{8, 4, 6, 8, {1, 2, 4, 8}},
                                       {4, 4, 8, 4, {1, 2, 4}},
                                       {6, 3, 8, 6, {1, 3, 6}},
                                       {9, 3, 4, 3, {1, 3}},
                                       {16, 2, 4, 8, {2, 4, 8}},
                                       {4, 1, 6, 4, {1, 2, 4}},
                                       {2, 2, 16, 2, {1, 2}},
                                       {5, 5, 6, 5, {1, 5}}});
    const int tensor = one_of(heads.degrees);
    const int pipeline = up_to(std::min(kMostRanks / tensor, 5));
    const int data = up_to(std::min(kMostRanks / tensor / pipeline, 6));
    const int micro_batch = one_of<int>({1, 1, 2, 3});
    layout = {{"devices", tensor * pipeline * data},
              {"tensor_parallel_degree", tensor},
              {"sequence_parallel", chance(2)},
              {"per_device_train_batch_size", micro_batch},
              {"threads", tensor * pipeline * data * up_to(2)}};
    const int layers = draw_pipeline(pipeline) + up_to(3) - 1;
    draw_sharding(data);
    draw_recompute(layers);
    if (chance(3)) {
      draw_plan(layers);
    }
    draw_model(heads, layers);
    draw_job(heads.grains, data * micro_batch * up_to(micro_batch * data > 4 ? 4 : 7));
  }

  // Turns the draw into one of any task, loss and model, with an evaluation.
  void vary_task_and_model() {
    const std::string task = one_of({"dpo", "dpo", "sft", "pretrain"});
    job.update(task_keys(task));
    job.update({{"do_eval", true}, {"eval_iters", 2}});
    if (task == "dpo") {
      job["loss_type"] =
          one_of({"hinge", "ipo", "simpo", "or", "dpop", "sppo_hard", "nca_pair", "kto_pair"});
      job["scale_loss"] = 1;
      suits_manual_trainer = false;
    }
    if (!layout.contains("parallelize") && chance(2)) {
      layout["parallelize"] = chance(2) ? Json("auto") : Json::object();
      is_chatglm2 = true;
      suits_manual_trainer = false;
      model = {{"num_attention_heads", model["num_attention_heads"]},
               {"multi_query_group_num", model["num_key_value_heads"]},
               {"kv_channels", 4 * up_to(3)},
               {"num_layers", model["num_hidden_layers"]},
               {"hidden_size", model["hidden_size"]},
               {"ffn_hidden_size", model["intermediate_size"]},
               {"padded_vocab_size", model["vocab_size"]}};
    }
  }

  // With dropout, which is the config's default.
  void turn_into_gpt2() {
    const int heads = model["num_attention_heads"];
    layout["parallelize"] = chance(3) ? Json("auto") : Json::object();
    suits_manual_trainer = false;
    model = {{"n_head", heads},
             {"n_embd", heads * 2 * up_to(5)},
             {"n_layer", model["num_hidden_layers"]},
             {"n_inner", model["intermediate_size"]},
             {"vocab_size", model["vocab_size"]}};
  }

  Json model;
  Json job;  // What is computed.
  Json layout;
  bool suits_manual_trainer = true;
  bool is_chatglm2 = false;

 private:
  // The standard's distributions differ between libraries, and a draw must be repeatable.
  int up_to(int most) { return 1 + static_cast<int>(generator_() % most); }
  bool chance(int one_in) { return up_to(one_in) == 1; }
  template <typename Value = std::string>
  Value one_of(const std::vector<Value>& values) {
    return values[up_to(static_cast<int>(values.size())) - 1];
  }

  void draw_model(const Heads& heads, int layers) {
    model = {{"num_attention_heads", heads.query},
             {"num_key_value_heads", heads.key_value},
             {"head_dim", heads.size},
             {"num_hidden_layers", layers},
             {"hidden_size", one_of<int>({16, 22, 24, 37})},
             {"intermediate_size", 10 + up_to(60)},
             {"vocab_size", 511 + up_to(30)},
             {"tie_word_embeddings", chance(2)}};
    suits_manual_trainer &= heads.key_value * heads.size % heads.grains == 0;
  }

  void draw_job(int grains, int rows) {
    job = {{"max_tensor_parallel_degree", grains},
           {"global_batch_size", rows},
           {"max_seq_len", 30 + up_to(120)},
           {"max_context_parallel_degree", up_to(4)},
           {"zero_padding", chance(2)},
           {"reference_free", chance(6)},
           {"sft_loss_ratio", chance(4) ? 0.5 : 0},
           {"max_steps", 2},
           {"scale_loss", 256},
           {one_of({"float32", "bf16", "fp16"}), true}};
    job.erase("float32");
  }

  // Returns the number of chunks.
  int draw_pipeline(int stages) {
    const std::string schedule = one_of({"FThenB", "1F1B", "VPP", "ZBH1", "ZBV"});
    const int chunks = schedule == "VPP"      ? 1 + up_to(2)
                       : schedule == "FThenB" ? up_to(2)
                       : schedule == "ZBV"    ? 2
                                              : 1;
    layout.update({{"pipeline_parallel_degree", stages},
                   {"pipeline_schedule_mode", schedule},
                   {"virtual_pp_degree", chunks}});
    suits_manual_trainer &= stages == 1 || schedule == "1F1B";
    chunks_ = stages > 1 ? stages * chunks : 1;
    return chunks_;
  }

  void draw_sharding(int data) {
    const std::string sharding = one_of({"", "stage1", "stage2", "stage3"});
    const int degree = up_to(data);
    layout.update({{"sharding", sharding},
                   {"sharding_parallel_degree", data % degree == 0 && degree > 1 ? degree : -1}});
    suits_manual_trainer &= data == 1 || sharding <= "stage1";
  }

  void draw_recompute(int layers) {
    const std::string granularity = one_of({"", "full", "full_attn", "core_attn"});
    if (!granularity.empty()) {
      layout.update({{"recompute", true}, {"recompute_granularity", granularity}});
      layout["no_recompute_layers"] = chance(3) ? Json::array({up_to(layers) - 1}) : Json::array();
    }
    suits_manual_trainer &= granularity.empty() || granularity == "full";
  }

  void draw_plan(int layers) {
    const std::vector<std::string> linears = {
        "self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "self_attn.o_proj",
        "mlp.gate_proj",    "mlp.up_proj",      "mlp.down_proj"};
    std::vector<std::string> parts = {"input_layernorm", "self_attn", "post_attention_layernorm",
                                      "mlp"};
    parts.insert(parts.end(), linears.begin(), linears.end());
    Json& plan = layout["parallelize"]["mp_config"]["parallelize_plan"] = Json::object();
    std::vector<std::string> weights = {"model.embed_tokens", "lm_head"};
    for (const std::string& linear : linears) {
      weights.push_back((chance(3) ? "model.layers.0." : ".*") + linear);
    }
    for (const std::string& weight : weights) {
      if (!chance(3)) {
        plan[weight].push_back(
            one_of({"ColWiseParallel", "RowWiseParallel", "ColWiseParallel(gather_output=true)",
                    "RowWiseParallel(is_input_parallel=false)"}));
      }
    }
    for (int count = up_to(5) - 1; count > 0; --count) {
      const std::string placement =
          one_of({"(Shard(0))", "(Shard(1))", "(Shard(2))", "(Replicate)"});
      const std::string module = chance(5) ? "model.norm" : ".*" + one_of(parts);
      plan[module].push_back(
          one_of({"SequenceParallelBegin", "SequenceParallelEnd", "SequenceParallelEnable",
                  "SequenceParallelDisable", "PrepareLayerInput" + placement,
                  "PrepareLayerOutput" + placement}));
    }
    if (chance(3)) {
      plan[one_of({"lm_head", "model.embed_tokens", "model"})].push_back(one_of(
          {"SequenceParallelBegin", "SequenceParallelEnable", "PrepareLayerOutput(Shard(0))"}));
    }
    if (chunks_ > 1 && chance(2)) {
      draw_split_points(layers, parts);
    }
    suits_manual_trainer = false;
  }

  // Anywhere, even between the siblings of one block.
  void draw_split_points(int layers, const std::vector<std::string>& parts) {
    Json& points = layout["parallelize"]["pp_config"]["split_spec"] = Json::object();
    while (std::ssize(points) < chunks_ - 1) {
      const int layer = up_to(layers) - 1;
      const std::string module = chance(6)
                                     ? one_of({"model.embed_tokens", "model.norm", "lm_head"})
                                     : absl::StrCat("model.layers.", layer, "\\.", one_of(parts));
      points[module] = one_of({"BEGINNING", "END"});
    }
  }

  std::mt19937 generator_;
  int chunks_ = 1;
};

int draw_count() {
  const char* text =
      std::getenv("LOCKSTEP_DRAWS");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  int count = 0;
  return text != nullptr && absl::SimpleAtoi(text, &count) ? count : 40;
}

class RandomLayoutsTest : public JobTest, public ::testing::WithParamInterface<int> {};

TEST_P(RandomLayoutsTest, GivesTheBitsOfOneDevice) {
  Draw draw(GetParam());
  if (GetParam() % 5 > 2) {
    draw.vary_task_and_model();
  }
  const Json keys = with(draw.job, draw.layout);
  SCOPED_TRACE(absl::StrCat("model ", draw.model.dump(), "\njob ", keys.dump()));
  const auto file = draw.is_chatglm2 ? small_chatglm2_job(draw.model) : small_job(draw.model);
  const Outcome one_device = run(file, with(draw.job, {{"threads", 1}}));
  // Equal bits would prove little if every step had been skipped.
  ASSERT_TRUE(one_device.metrics.at(1).at("grad_norm").is_number());
  EXPECT_TRUE(same_bits(one_device, run(file, keys)));
  if (draw.suits_manual_trainer) {
    EXPECT_TRUE(same_bits(one_device, run(file, with(keys, {{"engine", "manual"}}))));
  }
}

class RandomGpt2LayoutsTest : public RandomLayoutsTest {};

TEST_P(RandomGpt2LayoutsTest, GivesTheBitsOfOneDevice) {
  Draw draw(GetParam());
  draw.turn_into_gpt2();
  const Json keys = with(draw.job, draw.layout);
  SCOPED_TRACE(absl::StrCat("model ", draw.model.dump(), "\njob ", keys.dump()));
  const auto file = small_gpt2_job(draw.model);
  const Outcome one_device = run(file, with(draw.job, {{"threads", 1}}));
  ASSERT_TRUE(one_device.metrics.at(1).at("grad_norm").is_number());
  EXPECT_TRUE(same_bits(one_device, run(file, keys)));
}

INSTANTIATE_TEST_SUITE_P(Draws, RandomGpt2LayoutsTest, ::testing::Range(0, draw_count() / 4));
INSTANTIATE_TEST_SUITE_P(Draws, RandomLayoutsTest, ::testing::Range(0, draw_count()));
// Rows split by two axes where an op can use only one, and a shared weight on inner stages.
INSTANTIATE_TEST_SUITE_P(RareCases, RandomLayoutsTest, ::testing::Values(560, 718, 762, 911));

}  // namespace
}  // namespace lockstep::testing

// The options of attention and of the head, on a model that has the weights of a Llama.
#include "frontend/layers.h"
#include "models/llama/config.h"
#include "models/registry.h"
#include "test/compiler/plan_fixture.h"

namespace lockstep::testing {
namespace {

// test/outside/make_capped_case.py has the same numbers.
constexpr ScoreOptions kScores = {.scale = 0.9, .window = 11, .cap = 0.5};
constexpr LogitOptions kLogits = {.cap = 0.8, .temperature = 0.6};

class Block : public Layer<Block> {
 public:
  Block(Module& parent, const std::string& name, const llama::Config& config)
      : Layer(parent, name), config_(config) {}

  ModuleKind kind() const override { return ModuleKind::kLayer; }

  Tensor forward(Tensor x, const AttentionContext& context) const {
    Tensor normed = first_norm_(x);
    const Tensor query = rotary(query_(normed), context.angles);
    const Tensor key = rotary(key_(normed), context.angles);
    const Tensor value = value_(normed);
    x = x +
        output_(attention(query, key, value, context.key_limits, config_.head_size, {}, kScores));
    normed = second_norm_(x);
    const Tensor activated = silu(gate_(normed));
    return x + down_(activated * up_(normed));
  }

 private:
  const llama::Config config_;
  const int64_t width_ = config_.hidden_size;
  Module attention_{*this, "self_attn"}, mlp_{*this, "mlp"};
  RmsNorm first_norm_{*this, "input_layernorm", width_, config_.norm_epsilon};
  RmsNorm second_norm_{*this, "post_attention_layernorm", width_, config_.norm_epsilon};
  Linear query_{attention_, "q_proj", width_, config_.query_width(), 0.1};
  Linear key_{attention_, "k_proj", width_, config_.key_width(), 0.1};
  Linear value_{attention_, "v_proj", width_, config_.key_width(), 0.1};
  Linear output_{attention_, "o_proj", config_.query_width(), width_, 0.1};
  Linear gate_{mlp_, "gate_proj", width_, config_.intermediate_size, 0.1};
  Linear up_{mlp_, "up_proj", width_, config_.intermediate_size, 0.1};
  Linear down_{mlp_, "down_proj", config_.intermediate_size, width_, 0.1};
};

class CappedModel : public LanguageModel {
 public:
  CappedModel(llama::Config config, bool freezes_head)
      : config_(std::move(config)), freezes_head_(freezes_head) {}

  ModelFacts facts() const override { return {config_.heads, config_.vocabulary}; }

  ParallelConfig parallel_plan() const override {
    return {.mp_config = {{"model.embed_tokens", RowWiseParallel()},
                          {"model.layers.*.*.(q|k|v|gate|up)_proj", ColWiseParallel()},
                          {"model.layers.*.*.(o|down)_proj", RowWiseParallel()},
                          {"lm_head", ColWiseParallel()}},
            .pp_config = {.split_spec = "model.layers"}};
  }

  Tensor label_log_probs(const TokenBatch& batch) const override {
    const AttentionContext context = {rotary_angles(batch.positions, config_.rotary_frequencies),
                                      batch.key_limits};
    Tensor x = embedding_(batch.ids);
    for (const Block& block : blocks_) {
      x = block(x, context);
    }
    x = norm_(select_tokens(x, batch.label_places));
    const auto finish = [&] { x = head_(x, batch.label_ids); };
    freezes_head_ ? x.graph().with_frozen_weights(finish) : finish();
    return x;
  }

 private:
  const llama::Config config_;
  const bool freezes_head_;
  Module model_{*this, "model"};
  Embedding embedding_{model_, "embed_tokens", config_.vocabulary, config_.hidden_size, 0.1};
  ModuleList<Block> blocks_{model_, "layers", config_.layers, config_};
  RmsNorm norm_{model_, "norm", config_.hidden_size, config_.norm_epsilon};
  LanguageHead head_{*this, "lm_head", embedding_, config_.is_head_tied, kLogits};
};

class CappedModelTest : public JobTest {
 protected:
  CappedModelTest() {
    register_model("capped",
                   [](JsonDocument document) -> absl::StatusOr<std::unique_ptr<LanguageModel>> {
                     document.object["model_type"] = "llama";
                     ASSIGN_OR_RETURN(const llama::Config config, llama::read_config(document));
                     return std::make_unique<CappedModel>(
                         config, document.object.value("freezes_head", false));
                   });
  }
};

TEST_F(CappedModelTest, FollowsPyTorchOnEveryLayout) {
  Json config = read_json_document(absl::StrCat(kCases, "llama/config.json"))->object;
  folder_.write("model/config.json", with(config, {{"model_type", "capped"}}).dump());
  std::filesystem::copy(absl::StrCat(kCases, "llama/model.safetensors"), folder_ / "model");
  const Json keys = {{"model_name_or_path", (folder_ / "model").string()},
                     {"max_steps", 5},
                     {"global_batch_size", 2}};
  const Outcome outcome = run(kDpoCase, keys);
  expect_to_follow(outcome, "capped_dpo.expected.jsonl");
  EXPECT_TRUE(same_bits(
      outcome, run(kDpoCase, with(keys, {{"tensor_parallel_degree", 8}, {"recompute", true}}))));
}

// The first step's gradients are those of a trained head's model, but for the head's own.
TEST_F(CappedModelTest, AFrozenHeadPassesTheSameGradientOn) {
  const Json keys = {{"max_steps", 2}, {"tensor_digests", true}, {"bf16", true}};
  const auto first_gradients = [&](const std::string& output, const std::filesystem::path& file) {
    EXPECT_EQ(train_into(output, file, keys), absl::OkStatus());
    return read_lines(folder_ / output / "digests.jsonl").at(0).at("tensors");
  };
  const auto frozen = small_job({{"model_type", "capped"}, {"freezes_head", true}});
  Json expected = first_gradients("trained", small_job({{"model_type", "capped"}}));
  ASSERT_EQ(expected.erase("lm_head.weight"), 1);
  EXPECT_EQ(first_gradients("frozen", frozen), expected);
  const Json layout = with(pipeline(2), {{"tensor_parallel_degree", 2}});
  EXPECT_TRUE(same_bits(Outcome::read(folder_ / "frozen"), run(frozen, with(keys, layout))));
}

}  // namespace
}  // namespace lockstep::testing

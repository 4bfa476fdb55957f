// The front end's functions, frozen parameters, and what a misuse says.
#include "frontend/functions.h"

#include "frontend/layers.h"
#include "models/registry.h"
#include "runtime/io/safetensors.h"
#include "test/compiler/plain_fixture.h"

namespace lockstep::testing {
namespace {

constexpr int64_t kWidth = 16;
constexpr int64_t kVocabulary = 512;
constexpr int64_t kGroups = 4;
constexpr int64_t kSize = 12;

// test/outside/make_own_models_case.py has the same in PyTorch.
class EveryFunction : public LanguageModel {
 public:
  EveryFunction() {
    embedding_.freeze();
    in_.freeze();
  }

  ModelFacts facts() const override { return {{kGroups, kGroups}, kVocabulary}; }

  ParallelConfig parallel_plan() const override {
    return {.mp_config = {{"in|up", ColWiseParallel()}, {"down", RowWiseParallel()}}};
  }

  Tensor label_log_probs(const TokenBatch& batch) const override {
    const Tensor x = embedding_(batch.ids);
    const Tensor wide = norm_(up_(x)) + in_(x);
    const Tensor mixed = of_groups(unflatten(of_elements(wide), kSize));
    const Tensor y = x + down_(flatten(mixed) * sigmoid(gate_(x)));
    const Tensor picked = select_tokens(y, batch.label_places);
    return head_(picked * unsqueeze(1 / (1 + squeeze(mean(square(picked))))), batch.label_ids);
  }

 private:
  Tensor of_elements(Tensor x) const {
    const Tensor scale = x.graph().weight(scale_);
    const Tensor positive = square(x) + 0.5;
    const Tensor smooth = tanh(x) + erf(x) + sin(x) * cos(2 * x) + softplus(x) + exact_gelu(x) +
                          expm1(-positive) + log(positive) - log1p(positive) + sqrt(positive) +
                          rsqrt(positive) + pow(positive, 0.3) + pow(positive, -3) / 8;
    const Tensor kinked = abs(x) + relu(x) + maximum(x, scale) - minimum(x, 1 - positive) +
                          clamp(x, -0.4, 0.6) + where(x < 0.2, x * detach(x), x - 1);
    return (smooth * scale + kinked * exp(x.graph().weight(scalar_))) / 8;
  }

  Tensor of_groups(Tensor x) const {
    Graph& graph = x.graph();
    const Tensor turned = cat({-slice(x, 1, kSize, 2), slice(x, 0, -1, 2)});
    return softmax(x * graph.weight(by_group_)) * sum(turned) + log_softmax(turned) / 4 +
           (x - amax(x)) * softmax(graph.weight(shared_)) + center(x) * graph.weight(fixed_);
  }

  Embedding embedding_{*this, "embedding", kVocabulary, kWidth, 1};
  Linear in_{*this, "in", kWidth, kGroups * kSize, 0.1, /*has_bias=*/true};
  Linear up_{*this, "up", kWidth, kGroups * kSize, 0.1};
  RmsNorm norm_{*this, "norm", kGroups * kSize, 1e-5};
  Linear gate_{*this, "gate", kWidth, 1, 0.1};
  Linear down_{*this, "down", kGroups * kSize, kWidth, 0.1};
  Parameter scale_{*this, "scale", {.shape = {kGroups * kSize}}};
  Parameter scalar_{*this, "scalar", {.shape = {1}}};
  Parameter by_group_{*this, "by_group", {.shape = {kGroups, kSize}}};
  Parameter shared_{*this, "shared", {.shape = {kSize}}};
  Parameter fixed_{*this, "fixed", {.shape = {kGroups, 1}, .is_frozen = true}};
  LanguageHead head_{*this, "head", embedding_, /*is_tied=*/false};
};

class FunctionsTest : public PlainFixture {
 protected:
  FunctionsTest() {
    register_model("every_function",
                   [](const JsonDocument&) { return std::make_unique<EveryFunction>(); });
  }

  plan::Plan plan_for(const Json& keys) { return compile(job(file_, keys), {log_, {}}).value(); }

  const std::string file_ = absl::StrCat(kCases, "every_function_sft.json");
  const Json on_eight_ranks_ = {
      {"devices", 8}, {"tensor_parallel_degree", 4}, {"sharding", "stage3"}};
};

TEST_F(FunctionsTest, FollowPyTorch) {
  expect_to_follow(run(file_), "every_function_sft.expected.jsonl");
}

TEST_F(FunctionsTest, HaveThePlainBitsOnEveryLayout) {
  for (const Json& precision : {Json::object(), Json{{"bf16", true}}, Json{{"fp16", true}}}) {
    const Json keys = with(precision, {{"scale_loss", 256}, {"max_steps", 2}});
    const Outcome plain = run_plain(file_, keys);
    ASSERT_TRUE(plain.metrics.back().at("grad_norm").is_number());
    EXPECT_TRUE(same_bits(plain, run(file_, with(keys, on_eight_ranks_)))) << precision;
  }
}

TEST_F(FunctionsTest, ANormOfSplitFeaturesGathersOnlyStatistics) {
  const plan::Plan plan = plan_for({{"tensor_parallel_degree", 4}});
  int gathers = 0;
  for (const plan::Instruction& instruction : plan.stages(0).functions(0).instructions()) {
    if (instruction.op() == "all_gather" && instruction.location() == "norm") {
      ++gathers;
      EXPECT_EQ(instruction.outputs(0).shape(2), plan.layout().grains());
    }
  }
  EXPECT_GT(gathers, 0);
}

TEST_F(FunctionsTest, AFrozenWeightIsHeldOnceAndGetsNoBackwardWork) {
  const Json pairs = with(task_keys("dpo"), {{"bf16", true}});
  const plan::Plan plan = plan_for(pairs);
  std::map<std::string, int> copies;
  for (const plan::Global& global : plan.stages(0).globals()) {
    ++copies[global.source()];
    EXPECT_TRUE(global.source() != "in.weight" || global.buffer().type() == plan::Buffer::BFLOAT16);
  }
  EXPECT_THAT(copies, ::testing::IsSupersetOf({std::pair<const std::string, int>{"in.weight", 1},
                                               {"embedding.weight", 1},
                                               {"fixed", 1},
                                               {"up.weight", 6}}));
  // Nothing that is trained lies before these layers either.
  for (const plan::Instruction& instruction : plan.stages(0).functions(0).instructions()) {
    const bool is_early = instruction.location() == "in" || instruction.location() == "embedding";
    EXPECT_FALSE(is_early && instruction.op().ends_with("_grad")) << instruction.op();
  }
}

TEST_F(FunctionsTest, AFrozenWeightIsSavedUnchangedAndResumes) {
  const Json keys = {{"save_steps", 2}, {"weight_decay", 0.1}};
  ASSERT_EQ(train_into("whole", file_, keys), absl::OkStatus());
  const auto embedding_in = [](const std::filesystem::path& folder) {
    std::vector<float> values(kVocabulary * kWidth);
    EXPECT_EQ(WeightReader::open(folder)->read("embedding.weight", {0, kVocabulary, 0, kWidth},
                                               values.data(), kWidth),
              absl::OkStatus());
    return values;
  };
  const std::vector<float> starting = embedding_in(absl::StrCat(kCases, "every_function"));
  EXPECT_EQ(embedding_in(folder_ / "whole"), starting);
  EXPECT_EQ(embedding_in(folder_ / "whole/checkpoint-2"), starting);

  const Json resumed = {{"resume_from_checkpoint", (folder_ / "whole/checkpoint-2").string()}};
  ASSERT_EQ(train_into("resumed", file_, with(with(keys, on_eight_ranks_), resumed)),
            absl::OkStatus());
  const Outcome whole = Outcome::read(folder_ / "whole");
  EXPECT_EQ(Outcome::read(folder_ / "resumed").state_digest, whole.state_digest);
  EXPECT_TRUE(Outcome::read(folder_ / "resumed").weights == whole.weights);
}

// Its forward pass and what it freezes are a test's.
class Small : public LanguageModel {
 public:
  using Body = Tensor (*)(const Small& model, Tensor x, const TokenBatch& batch);

  explicit Small(Body body) : body_(body) {}

  ModelFacts facts() const override { return {{1, 1}, kVocabulary}; }
  ParallelConfig parallel_plan() const override { return {}; }

  Tensor label_log_probs(const TokenBatch& batch) const override {
    const Tensor x = body_(*this, embedding(batch.ids), batch);
    return head(select_tokens(x, batch.label_places), batch.label_ids);
  }

  Embedding embedding{*this, "embedding", kVocabulary, kWidth, 1};
  Linear narrow{*this, "narrow", kWidth, 8, 0.1};
  FusedLinear both{*this, "both", kWidth, {kWidth, kWidth}, 0.1, /*has_bias=*/true};
  Linear wide{*this, "wide", kWidth, 8200, 0.1};
  Parameter gain{*this, "gain", {.shape = {kWidth}, .mean = 1}};
  Parameter matrix{*this, "matrix", {.shape = {kWidth, kWidth}}};
  LanguageHead head{*this, "head", embedding, /*is_tied=*/true};

 private:
  Body body_;
};

class SmallModelTest : public PlainFixture {
 protected:
  std::string job_of(Small::Body body, void (*freeze)(Small&) = [](Small&) {}) {
    register_model("small", [=](const JsonDocument&) {
      auto model = std::make_unique<Small>(body);
      freeze(*model);
      return model;
    });
    return small_job({{"model_type", "small"}});
  }
};

TEST_F(SmallModelTest, RotaryTakesTheGroupsOfAViewAsItsHeads) {
  const Outcome of_view = run(job_of([](const Small&, Tensor x, const TokenBatch& batch) {
    return flatten(rotary(unflatten(x, 8), rotary_angles(batch.positions, {1, 0.5})));
  }));
  const Outcome in_parts = run(job_of([](const Small&, Tensor x, const TokenBatch& batch) {
    const Tensor heads = unflatten(x, 8);
    const Tensor turned =
        rotary(flatten(slice(heads, 0, 4)), rotary_angles(batch.positions, {1, 0.5}));
    return flatten(cat({unflatten(turned, 4), slice(heads, 4, 8)}));
  }));
  EXPECT_EQ(of_view.metrics[0].at("loss"), in_parts.metrics[0].at("loss"));
}

TEST_F(SmallModelTest, AParameterMayBeUsedOftenAndATensorSharedByManyGroups) {
  const std::string file = job_of([](const Small& model, Tensor x, const TokenBatch&) {
    Tensor gain = x.graph().weight(model.gain);
    for (int round = 0; round < 5; ++round) {
      gain = gain * gain;
    }
    return x * gain * mean(flatten(unflatten(model.wide(x), 4) * slice(x, 0, 4)));
  });
  EXPECT_GT(run(file, {{"max_steps", 1}}).metrics[0].at("grad_norm"), 0);
}

TEST_F(SmallModelTest, ATiedHeadOrOnePartOfALayerCanBeFrozen) {
  const std::string file = job_of(
      [](const Small& model, Tensor x, const TokenBatch&) {
        const std::vector<Tensor> parts = model.both(x);
        return parts[0] * parts[1];
      },
      [](Small& model) {
        model.head.freeze();
        model.both.weights()[0].freeze();
      });
  const plan::Plan plan = compile(job(file), {log_, {}}).value();
  EXPECT_EQ(std::ranges::count(plan.stages(0).globals(), plan::Global::FROZEN, &plan::Global::role),
            2);
  const Json keys = {{"max_steps", 3}, {"save_steps", 2}};
  ASSERT_EQ(train_into("whole", file, keys), absl::OkStatus());
  const Json resumed = {{"resume_from_checkpoint", (folder_ / "whole/checkpoint-2").string()}};
  ASSERT_EQ(train_into("resumed", file, with(keys, resumed)), absl::OkStatus());
  EXPECT_TRUE(Outcome::read(folder_ / "resumed").weights ==
              Outcome::read(folder_ / "whole").weights);
}

struct Misuse {
  int line;
  Small::Body body;
  const char* message;
};

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define AT_THIS_LINE(expression)                              \
  __LINE__, []([[maybe_unused]] const Small& model, Tensor x, \
               [[maybe_unused]] const TokenBatch& batch) { return expression; }

TEST_F(SmallModelTest, AMisuseIsAnErrorAtItsLine) {
  const Misuse cases[] = {
      {AT_THIS_LINE(x + model.narrow(x)),
       "+ of [rows, tokens, 16] and [rows, tokens, 8] cannot broadcast"},
      {AT_THIS_LINE(model.narrow(model.narrow(x))),
       "narrow: linear of [rows, tokens, 8] and [8, 16] does not fit"},
      {AT_THIS_LINE(model.narrow(unflatten(x, 4))), "[rows, tokens, 4, 4] works on all"},
      {AT_THIS_LINE(unflatten(x, 4) * unflatten(x, 8)), "cannot broadcast"},
      {AT_THIS_LINE(unflatten(x, 5)), "cannot make groups of 5"},
      {AT_THIS_LINE(slice(x, 4, 17)), "cannot take 4:17:1"},
      {AT_THIS_LINE(x * batch.ids), "takes floats"},
      {AT_THIS_LINE(x + select_tokens(x, batch.label_places)), "mixes different tokens"},
      {AT_THIS_LINE(x * squeeze(sum(x))), "with and without features"},
      {AT_THIS_LINE(rotary(x, slice(x, 0, 6))), "needs whole heads of 6"},
      {AT_THIS_LINE(interleaved_rotary(unflatten(x, 8), slice(x, 0, 4), 4)), "head size 4"},
      {AT_THIS_LINE(attention(unflatten(x, 8), x, x, batch.key_limits, 4)), "head size 4"},
      {AT_THIS_LINE(x * unsqueeze(mean(squeeze(sum(x))))), "never across tokens"},
      {AT_THIS_LINE(attention(x, x, x, batch.key_limits, 5)), "attention of"},
      {AT_THIS_LINE(dropout(x, {batch.noise, 1.5})), "needs a probability"},
      {AT_THIS_LINE(cat({x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x})), "past the limits"},
      {AT_THIS_LINE(linear(x, x.graph().weight(model.matrix) * 2)), "from parameters alone"}};
  for (const Misuse& misuse : cases) {
    const absl::Status status = compile(job(job_of(misuse.body)), {log_, {}}).status();
    EXPECT_EQ(exit_status(status), 2);
    EXPECT_THAT(status.ToString(),
                has_all(absl::StrCat("functions_test.cc:", misuse.line, ": "), misuse.message));
  }
}

}  // namespace
}  // namespace lockstep::testing

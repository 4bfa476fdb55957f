// A fusion may change no bit, since an annotation between its ops can keep it from happening.
#include <set>

#include "frontend/layers.h"
#include "models/registry.h"
#include "test/compiler/plain_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::Contains;
using ::testing::IsSupersetOf;
using ::testing::Not;

constexpr int64_t kWidth = 32;
constexpr int64_t kVocabulary = 515;

class Silu : public Layer<Silu> {
 public:
  using Layer::Layer;

  static Tensor forward(Tensor input) { return silu(input); }
};

// Its activation is a module, as in transformers, so a plan can annotate it.
class GatedModel : public LanguageModel {
 public:
  ModelFacts facts() const override { return {{2, 2}, kVocabulary}; }
  ParallelConfig parallel_plan() const override { return {}; }

  Tensor label_log_probs(const TokenBatch& batch) const override {
    const Tensor x = embedding_(batch.ids);
    const Tensor hidden = down_(activation_(gate_(x)) * up_(x));
    return head_(select_tokens(hidden, batch.label_places), batch.label_ids);
  }

 private:
  Embedding embedding_{*this, "embedding", kVocabulary, kWidth, 1};
  Linear gate_{*this, "gate", kWidth, 2 * kWidth, 0.2};
  Linear up_{*this, "up", kWidth, 2 * kWidth, 0.2};
  Silu activation_{*this, "act_fn"};
  Linear down_{*this, "down", 2 * kWidth, kWidth, 0.1};
  LanguageHead head_{*this, "head", embedding_, /*is_tied=*/false};
};

class FusionsTest : public PlainFixture {
 protected:
  // A rowwise op with several results is listed with their number.
  std::set<std::string> ops_of(const std::filesystem::path& file, const Json& keys, bool is_plain) {
    const plan::Plan plan =
        compile(job(file, keys), {.remarks = log_, .is_plain = is_plain}).value();
    std::set<std::string> ops;
    for (const plan::Function& function : plan.stages(0).functions()) {
      for (const plan::Instruction& instruction : function.instructions()) {
        const bool is_rowwise = instruction.op() == "rowwise";
        ops.insert(is_rowwise ? absl::StrCat("rowwise ", instruction.outputs_size())
                              : instruction.op());
      }
    }
    return ops;
  }
};

TEST_F(FusionsTest, AllOfThemKeepEveryBitInEveryPrecision) {
  const std::filesystem::path file = small_job(Json::object());
  const std::vector<std::string> fused = {"rowwise 2", "linears", "adamw_sweep"};
  for (const Json& precision : {Json::object(), Json{{"bf16", true}}, Json{{"fp16", true}}}) {
    const Json keys = with(precision, {{"scale_loss", 256}});
    EXPECT_THAT(ops_of(file, keys, false), IsSupersetOf(fused));
    const std::set<std::string> plain = ops_of(file, keys, true);
    for (const std::string& op : fused) {
      EXPECT_THAT(plain, Not(Contains(op)));
    }
    const Outcome expected = run_plain(file, keys);
    ASSERT_TRUE(expected.metrics.back().at("grad_norm").is_number());
    EXPECT_TRUE(same_bits(expected, run(file, keys))) << precision;
  }
}

TEST_F(FusionsTest, AnAnnotationThatBlocksSwigluChangesNoBit) {
  register_model("gated", [](const JsonDocument&) { return std::make_unique<GatedModel>(); });
  const std::filesystem::path file = small_job({{"model_type", "gated"}});
  const Json plan = tensor_plan({{"gate|up", "ColWiseParallel"},
                                 {"act_fn", "PrepareLayerOutput(Shard(2))"},
                                 {"down", "RowWiseParallel"}});
  for (const char* precision : {"bf16", "fp16"}) {
    const Json keys = with(task_keys("sft"), {{precision, true}, {"scale_loss", 256}});
    EXPECT_TRUE(same_bits(run(file, keys), run(file, with(keys, plan)))) << precision;
  }
}

}  // namespace
}  // namespace lockstep::testing

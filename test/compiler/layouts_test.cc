// The promise: every layout, manual or automatic, gives the bits of one device.
#include <random>

#include "runtime/cpu/simd/primitives.h"
#include "test/compiler/job_fixture.h"

namespace lockstep::testing {
namespace {

Json layout(int64_t tensor, int64_t data, int64_t micro_batch = 1) {
  return {{"tensor_parallel_degree", tensor},
          {"devices", tensor * data},
          {"per_device_train_batch_size", micro_batch}};
}

Json manual(const Json& keys) { return with(keys, {{"engine", "manual"}}); }

class TensorDegreeTest : public JobTest, public ::testing::WithParamInterface<int> {};

TEST_P(TensorDegreeTest, EveryDataDegreeMicroBatchAndThreadCountAgrees) {
  const Outcome one_device = run(kDpoCase, {{"threads", 1}});
  for (const int data : {1, 2, 4}) {
    for (const int micro_batch : {1, 2}) {
      for (const int threads_per_rank : {1, 2}) {
        const Json keys = with(layout(GetParam(), data, micro_batch),
                               {{"threads", threads_per_rank * GetParam() * data}});
        EXPECT_TRUE(same_bits(one_device, run(kDpoCase, keys))) << keys;
      }
    }
  }
  EXPECT_TRUE(same_bits(one_device, run(kDpoCase, manual(layout(GetParam(), 2, 2)))));
}

INSTANTIATE_TEST_SUITE_P(Degrees, TensorDegreeTest, ::testing::Values(1, 2, 4, 8));

using LayoutsTest = JobTest;

TEST_F(LayoutsTest, ThreeDataRanksAgreeEvenWhenOneHasOnlyEmptyRows) {
  const Json batch = {{"global_batch_size", 12}};
  const Outcome one_device = run(kDpoCase, batch);
  EXPECT_TRUE(same_bits(one_device, run(kDpoCase, with(batch, layout(1, 3)))));
  EXPECT_TRUE(same_bits(one_device, run(kDpoCase, with(batch, layout(2, 3, 4)))));
  EXPECT_TRUE(same_bits(one_device, run(kDpoCase, manual(with(batch, layout(1, 3, 2))))));
}

TEST_F(LayoutsTest, TheComparisonCanFail) {
  const auto file = small_job(Json::object());
  EXPECT_FALSE(same_bits(run(file), run(file, {{"max_tensor_parallel_degree", 2}})));
}

TEST_F(LayoutsTest, EveryInstructionSetAgrees) {
  const auto file = small_job(Json::object());
  const Outcome best = run(file);
  for (const cpu::Primitives* primitives : cpu::supported_primitives()) {
    EXPECT_TRUE(same_bits(best, run(file, {{"cpu_kernels", primitives->name}})))
        << primitives->name;
  }
}

TEST_F(LayoutsTest, EveryTermOfTheLossAgreesWithTheManualTrainer) {
  const auto file = small_job(Json::object());
  const Json all_terms = {
      {"label_smoothing", 0.1}, {"sft_loss_ratio", 0.3}, {"pref_loss_ratio", 0.7}};
  for (const Json& keys : {all_terms, Json{{"reference_free", true}, {"max_grad_norm", 0}}}) {
    EXPECT_TRUE(same_bits(run(file, keys), run(file, manual(with(keys, layout(2, 2)))))) << keys;
  }
}

struct ModelShape {
  int heads, key_value_heads, head_size, grains;
  std::vector<int> degrees;
};

Json config_of(const ModelShape& shape, bool is_tied) {
  return {{"num_attention_heads", shape.heads},
          {"num_key_value_heads", shape.key_value_heads},
          {"head_dim", shape.head_size},
          {"tie_word_embeddings", is_tied}};
}

class ShapesTest : public JobTest, public ::testing::WithParamInterface<ModelShape> {};

TEST_P(ShapesTest, EveryDegreeThatFitsAgrees) {
  const ModelShape& shape = GetParam();
  const Json grains = {{"max_tensor_parallel_degree", shape.grains}};
  const bool manual_has_it = shape.key_value_heads * shape.head_size % shape.grains == 0;
  for (const bool is_tied : {false, true}) {
    const auto file = small_job(config_of(shape, is_tied));
    const Outcome one_device = run(file, grains);
    for (const int degree : shape.degrees) {
      const Json keys = with(grains, layout(degree, is_tied ? 2 : 1));
      EXPECT_TRUE(same_bits(one_device, run(file, keys))) << keys;
      EXPECT_TRUE(!manual_has_it || same_bits(one_device, run(file, manual(keys)))) << keys;
    }
  }
}

TEST_P(ShapesTest, AnyPlanHoweverFoolishAgrees) {
  const ModelShape& shape = GetParam();
  const char* plans[] = {"ColWiseParallel", "RowWiseParallel",
                         "ColWiseParallel(gather_output=true)",
                         "RowWiseParallel(is_input_parallel=false)"};
  std::mt19937 generator(shape.heads * 100 + shape.key_value_heads);
  const Json grains = {{"max_tensor_parallel_degree", shape.grains}};
  for (const bool is_tied : {false, true}) {
    const auto file = small_job(config_of(shape, is_tied));
    const Outcome one_device = run(file, grains);
    for (int draw = 0; draw < 6; ++draw) {
      Json plan = Json::object();
      for (const char* module :
           {"model.embed_tokens", "lm_head", ".*0.*q_proj", ".*1.*q_proj", ".*k_proj", ".*v_proj",
            ".*o_proj", ".*gate_proj", ".*up_proj", ".*down_proj"}) {
        if (const size_t choice = generator() % 7; choice < std::size(plans)) {
          plan[module] = plans[choice];
        }
      }
      Json keys = with(grains, layout(shape.degrees[draw % shape.degrees.size()], 1 + draw % 2));
      keys["parallelize"]["mp_config"]["parallelize_plan"] = plan;
      EXPECT_TRUE(same_bits(one_device, run(file, keys))) << keys;
    }
  }
}

// The last three have K and V whose width the grains do not divide.
INSTANTIATE_TEST_SUITE_P(
    Models, ShapesTest,
    ::testing::Values(ModelShape{6, 3, 8, 6, {3, 6}}, ModelShape{9, 3, 6, 3, {3}},
                      ModelShape{16, 2, 4, 8, {2, 4, 8}}, ModelShape{5, 5, 10, 5, {5}},
                      ModelShape{3, 1, 16, 3, {3}}, ModelShape{8, 1, 6, 8, {2, 4, 8}},
                      ModelShape{12, 2, 4, 12, {6, 12}}));

}  // namespace
}  // namespace lockstep::testing

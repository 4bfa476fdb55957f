// Models and losses that a program adds. scripts/check_examples.py builds one outside the tree.
#include "models/registry.h"

#include "models/llama/model.h"
#include "test/compiler/job_fixture.h"

namespace lockstep::testing {
namespace {

using RegistryTest = JobTest;

TEST_F(RegistryTest, APairLossTrainsLikeTheBuiltInOneWithItsFormula) {
  register_pair_loss("own_hinge", [](const Job& job, const Replies& ratios) {
    const Tensor shortfall = -((ratios.chosen - ratios.rejected) * job.beta) + 1;
    return shortfall * (shortfall > constant_like(0, shortfall));
  });
  const Json keys = {{"max_steps", 3}, {"pref_loss_ratio", 0.5}};
  const Outcome own = run(kDpoCase, with(keys, {{"loss_type", "own_hinge"}}));
  EXPECT_TRUE(same_bits(own, run(kDpoCase, with(keys, {{"loss_type", "hinge"}}))));
  EXPECT_FALSE(same_bits(own, run(kDpoCase, keys)));
}

TEST_F(RegistryTest, AShapeKeyThatAnOwnModelLacksIsRefused) {
  register_model(
      "own", [](const JsonDocument& document) -> absl::StatusOr<std::unique_ptr<LanguageModel>> {
        JsonDocument as_llama = document;
        as_llama.object["model_type"] = "llama";
        ASSIGN_OR_RETURN(const llama::Config config, llama::read_config(as_llama));
        return std::make_unique<llama::CausalLanguageModel>(config);
      });
  const Json config = {{"model_type", "own"}, {"num_hidden_layers", 2},  {"num_attention_heads", 2},
                       {"hidden_size", 32},   {"intermediate_size", 32}, {"vocab_size", 512}};
  folder_.write("own/config.json", config.dump());
  const Json keys = {{"model_name_or_path", (folder_ / "own").string()},
                     {"continue_training", false},
                     {"max_steps", 1}};
  EXPECT_EQ(train_into("taken", kDpoCase, with(keys, {{"num_hidden_layers", 1}})),
            absl::OkStatus());
  EXPECT_THAT(train_into("refused", kDpoCase, with(keys, {{"num_key_value_heads", 1}})).ToString(),
              has_all("num_key_value_heads 1", "would change nothing"));
}

}  // namespace
}  // namespace lockstep::testing

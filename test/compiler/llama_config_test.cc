#include <numbers>

#include "models/llama/config.h"
#include "test/compiler/job_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatEq;

absl::StatusOr<llama::Config> read(const std::string& changes) {
  const Json base = {{"hidden_size", 12},
                     {"intermediate_size", 8},
                     {"num_hidden_layers", 1},
                     {"num_attention_heads", 2},
                     {"vocab_size", 9}};
  return llama::read_config(
      parse_json_document(with(base, Json::parse(changes)).dump(1), "config.json").value());
}

TEST(LlamaConfigTest, HasTheDefaultsOfTransformers) {
  ASSERT_OK_AND_ASSIGN(const llama::Config config,
                       read(R"({"head_dim": null, "rope_scaling": null})"));
  EXPECT_EQ(config.heads.key_value, 2);
  EXPECT_EQ(config.head_size, 6);
  EXPECT_EQ(config.norm_epsilon, 1e-6);
  EXPECT_FALSE(config.is_head_tied);
  EXPECT_THAT(read(R"({"head_dim": 4})")->rotary_frequencies, ElementsAre(1, FloatEq(0.01F)));
}

TEST(LlamaConfigTest, ReadsLinearScalingInBothSpellings) {
  for (const char* text :
       {R"({"rope_theta": 1000, "rope_scaling": {"type": "linear", "factor": 4}})",
        R"({"rope_parameters": {"rope_type": "linear", "factor": 4, "rope_theta": 1e3}})"}) {
    EXPECT_THAT(read(text)->rotary_frequencies,
                ElementsAre(0.25F, FloatEq(0.025F), FloatEq(0.0025F)));
  }
}

TEST(LlamaConfigTest, Llama3KeepsShortWavesSlowsLongOnesAndBlendsBetween) {
  ASSERT_OK_AND_ASSIGN(const llama::Config config, read(R"({"rope_theta": 1000, "rope_scaling": {
      "rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
      "original_max_position_embeddings": 128}})"));
  const double kept = (128 / (20 * std::numbers::pi) - 1) / 3;
  EXPECT_THAT(config.rotary_frequencies,
              ElementsAre(1, FloatEq(0.1 * kept + 0.1 / 8 * (1 - kept)), FloatEq(0.01F / 8)));
}

TEST(LlamaConfigTest, PrefersAmongRotaryKeysAsTransformersDoes) {
  EXPECT_THAT(
      read(R"({"rope_scaling": {}, "rope_parameters": {"rope_theta": 1000}})")->rotary_frequencies,
      ElementsAre(1, FloatEq(0.1F), FloatEq(0.01F)));
  const std::string scaling = R"("rope_scaling": {"rope_type": "llama3", "factor": 8,
      "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": )";
  EXPECT_EQ(read("{" + scaling + R"(9000}, "original_max_position_embeddings": 128})")
                ->rotary_frequencies,
            read("{" + scaling + "128}}")->rotary_frequencies);
}

TEST(LlamaConfigTest, RefusesWhatWouldChangeTheResult) {
  EXPECT_THAT(refusal_message(read(R"({"attention_bias": true})")),
              has_all("config.json:7", "attention_bias true"));
  EXPECT_THAT(refusal_message(read(R"({"hidden_act": "gelu"})")), has_all("gelu", "silu"));
  EXPECT_THAT(refusal_message(read(R"({"attention_dropout": 0.1})")),
              has_all("attention_dropout 0.1"));
  EXPECT_THAT(refusal_message(read(R"({"rope_scaling": {"type": "yarn"}})")),
              has_all("yarn", "llama3"));
  EXPECT_THAT(refusal_message(read(R"({"rope_scaling": {"type": "linear"}})")),
              has_all("factor is missing"));
  EXPECT_THAT(refusal_message(read(R"({"num_key_value_heads": 3})")),
              has_all("3 does not divide the 2"));
  EXPECT_THAT(refusal_message(read(R"({"hidden_size": 10})")), has_all("config.json:2", "even"));
  EXPECT_THAT(refusal_message(read(R"({"vocab_size": "many"})")), has_all("vocab_size \"many\""));
}

}  // namespace
}  // namespace lockstep::testing

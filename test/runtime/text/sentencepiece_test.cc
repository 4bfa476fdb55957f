#include "test/runtime/text/tiny_tokenizer.h"
#include "test/runtime/text/train_sentencepiece.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

constexpr int32_t kBos = 1;
constexpr int32_t kEos = 2;

class SentencePieceTest : public ::testing::Test {
 protected:
  SentencePieceTest() {
    train_sentencepiece(folder_.path());
    const auto tokenizer = Tokenizer::load(folder_ / "tokenizer.model").value();
    space_ = tokenizer->find("▁").value();
    letter_ = tokenizer->find("a").value();
  }

  absl::StatusOr<std::unique_ptr<Tokenizer>> load(const std::string& config) {
    folder_.write("tokenizer_config.json", config);
    return Tokenizer::load(folder_.path());
  }

  TokenIds prompt(const std::string& text, const std::string& config = "{}") {
    return load(config).value()->encode_prompt(text).value();
  }

  ScratchFolder folder_;
  int32_t space_;
  int32_t letter_;
};

TEST_F(SentencePieceTest, HasLlamasDefaults) {
  ASSERT_OK_AND_ASSIGN(const auto tokenizer, Tokenizer::load(folder_.path()));
  EXPECT_THAT(*tokenizer->encode_prompt("a"), ElementsAre(kBos, space_, letter_));
  EXPECT_THAT(*tokenizer->encode_reply("a"), ElementsAre(space_, letter_, kEos));
  EXPECT_EQ(tokenizer->find("absent"), std::nullopt);
}

TEST_F(SentencePieceTest, FollowsItsConfiguration) {
  EXPECT_THAT(prompt("a", R"({"add_bos_token": false, "add_eos_token": true})"),
              ElementsAre(space_, letter_, kEos));
  EXPECT_THAT(prompt("a", R"({"add_prefix_space": false})"), ElementsAre(kBos, letter_));
}

TEST_F(SentencePieceTest, OnlyLegacyPutsASpaceAfterASpecialToken) {
  EXPECT_THAT(prompt("</s>a"), ElementsAre(kBos, kEos, letter_));
  EXPECT_THAT(prompt("</s>a", R"({"legacy": true})"), ElementsAre(kBos, kEos, space_, letter_));
}

TEST_F(SentencePieceTest, AnAddedTokenMayBeEos) {
  ASSERT_OK_AND_ASSIGN(
      const auto tokenizer,
      load(R"({"eos_token": "<e>", "added_tokens_decoder": {"9": {"content": "<e>"}}})"));
  EXPECT_THAT(*tokenizer->encode_reply("<e>a"), ElementsAre(9, letter_, 9));
}

TEST_F(SentencePieceTest, GivesWayOnlyToAByteLevelTokenizerJson) {
  folder_.write("tokenizer.json", R"({"pre_tokenizer": {"type": "Metaspace"},
                                      "added_tokens": [{"id": 9, "content": "<e>"}]})");
  EXPECT_THAT(prompt("a<e>"), ElementsAre(kBos, space_, letter_, 9));
  folder_.write("tokenizer.json", tiny_tokenizer().dump());
  EXPECT_THAT(prompt("a"), ElementsAre(kTinyBos, 'a'));
}

TEST_F(SentencePieceTest, FollowsThePostProcessorOfATokenizerJson) {
  folder_.write("tokenizer.json", R"({"post_processor": null})");
  EXPECT_THAT(prompt("a", R"({"add_bos_token": true})"), ElementsAre(space_, letter_));
  folder_.write("tokenizer.json", R"({"post_processor": {"type": "TemplateProcessing",
      "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}},
                 {"SpecialToken": {"id": "</s>"}}],
      "special_tokens": {"<s>": {"ids": [1]}, "</s>": {"ids": [2]}}}})");
  EXPECT_THAT(prompt("a", R"({"add_bos_token": false})"), ElementsAre(kBos, space_, letter_, kEos));
}

TEST_F(SentencePieceTest, GivesWayForAClassThatReadsOnlyTokenizerJson) {
  folder_.write("tokenizer.json",
                R"({"model": {"type": "BPE", "vocab": {"</s>": 0, "a": 70}, "merges": []}})");
  EXPECT_THAT(prompt("a", R"({"tokenizer_class": "PreTrainedTokenizerFast"})"), ElementsAre(70));
}

TEST_F(SentencePieceTest, ARunOfTheFirstReleaseKeepsItsTokens) {
  folder_.write("tokenizer.json", R"({"post_processor": null})");
  folder_.write("tokenizer_config.json", R"({"add_bos_token": true})");
  ASSERT_OK_AND_ASSIGN(const auto tokenizer,
                       Tokenizer::load(folder_.path(), "", JsonBesideModel::kAddsTokensOnly));
  EXPECT_THAT(tokenizer->encode_prompt("a").value(), ElementsAre(kBos, space_, letter_));
}

TEST_F(SentencePieceTest, RefusesWhatItCannotFollow) {
  EXPECT_THAT(refusal_message(load(R"({"tokenizer_class": "T5Tokenizer"})")), has_all("T5"));
  EXPECT_THAT(refusal_message(load(R"({"bos_token": "<b>"})")), has_all("<b>", "add_bos_token"));
  EXPECT_THAT(refusal_message(load(R"({"sp_model_kwargs": {"alpha": 1}})")), has_all("alpha"));
  folder_.write("tokenizer.model", "not a model");
  EXPECT_THAT(refusal_message(load("{}")), has_all("tokenizer.model", "not a SentencePiece"));
  std::filesystem::remove(folder_ / "tokenizer.model");
  EXPECT_THAT(refusal_message(load("{}")), has_all("neither", "tokenizer_name_or_path"));
}

}  // namespace
}  // namespace lockstep::testing

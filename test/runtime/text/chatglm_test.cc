#include "runtime/text/chat_template.h"
#include "test/runtime/text/train_sentencepiece.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

constexpr int32_t kEos = 2;
// Three special pieces, and one for each of the 24 characters below.
constexpr int32_t kPieces = 27;
constexpr int32_t kGMask = kPieces + 1;
constexpr int32_t kSop = kPieces + 3;

class ChatGlmTest : public ::testing::Test {
 protected:
  ChatGlmTest() {
    train_sentencepiece(folder_.path(), "[Round 12]问：答abcesp</>x", "\n");
    llama_ = Tokenizer::load(folder_.path()).value();
    tokenizer_ = Tokenizer::load(folder_.path(), "chatglm").value();
  }

  // The prefix, then SentencePiece's own ids.
  TokenIds prefixed(const std::string& text) const {
    TokenIds ids = {kGMask, kSop};
    append(ids, llama_->encode(text).value());
    EXPECT_THAT(ids, ::testing::Not(::testing::Contains(0))) << "a character is unknown";
    return ids;
  }

  TokenIds render(const Conversation& conversation) const {
    return encode_conversation(conversation, *parse_chat_template("chatglm2"), *tokenizer_).value();
  }

  ScratchFolder folder_;
  std::unique_ptr<Tokenizer> llama_;
  std::unique_ptr<Tokenizer> tokenizer_;
};

TEST_F(ChatGlmTest, ExtraIdsFollowTheModelsOwn) {
  int32_t id = kPieces;
  for (const char* token : {"[MASK]", "[gMASK]", "[sMASK]", "sop", "eop"}) {
    EXPECT_EQ(tokenizer_->find(token), id++);
  }
}

TEST_F(ChatGlmTest, APromptHasThePrefixAndNoBos) {
  const int32_t space = *tokenizer_->find("▁");
  const int32_t letter = *tokenizer_->find("a");
  EXPECT_THAT(*tokenizer_->encode_prompt("a"), ElementsAre(kGMask, kSop, space, letter));
  EXPECT_THAT(*tokenizer_->encode_reply("a"), ElementsAre(space, letter, kEos));
}

TEST_F(ChatGlmTest, NoTextSpellsASpecialToken) {
  folder_.write("tokenizer_config.json", R"({"added_tokens_decoder": {"30": {"content": "sop"}}})");
  ASSERT_OK_AND_ASSIGN(const auto tokenizer, Tokenizer::load(folder_.path(), "chatglm"));
  EXPECT_EQ(*tokenizer->encode_prompt("aesop peop"), prefixed("aesop peop"));
  EXPECT_EQ(tokenizer->encode("</s>")->size(), 5);
}

TEST_F(ChatGlmTest, TheFilesBesideItCanSelectIt) {
  const auto prefix = [&] {
    return Tokenizer::load(folder_ / "tokenizer.model").value()->special_tokens().before_prompt;
  };
  EXPECT_THAT(prefix(), ElementsAre(1));
  folder_.write("config.json", R"({"model_type": "chatglm"})");
  EXPECT_THAT(prefix(), ElementsAre(kGMask, kSop));
  folder_.write("config.json", "{}");
  folder_.write("tokenizer_config.json", R"({"tokenizer_class": "ChatGLMTokenizer"})");
  EXPECT_THAT(prefix(), ElementsAre(kGMask, kSop));
}

TEST_F(ChatGlmTest, TheTemplateNumbersTheRounds) {
  EXPECT_EQ(render({{"user", "a"}}), prefixed("[Round 1]\n\n问：a\n\n答："));
  EXPECT_EQ(render({{"user", "a"}, {"assistant", "b"}, {"user", "c"}}),
            prefixed("[Round 1]\n\n问：a\n\n答：b\n\n[Round 2]\n\n问：c\n\n答："));
  EXPECT_EQ(render({{"system", "s"}, {"user", "a"}}), prefixed("[Round 1]\n\n问：s\n\na\n\n答："));
  EXPECT_TRUE(has_markers(*tokenizer_, ChatTemplate::kChatGlm2));
  EXPECT_FALSE(has_markers(*llama_, ChatTemplate::kChatGlm2));
}

}  // namespace
}  // namespace lockstep::testing

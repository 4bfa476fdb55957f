#include "runtime/text/chat_template.h"

#include "test/runtime/text/tiny_tokenizer.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

std::string render(const SortedJson& definition, const std::string& name) {
  const ScratchFolder folder;
  const auto tokenizer = Tokenizer::load(folder.write("tokenizer.json", definition.dump())).value();
  const Conversation conversation = {
      {"system", "S"}, {"user", "U "}, {"assistant", "A"}, {"user", "V"}};
  return spell(encode_conversation(conversation, *parse_chat_template(name), *tokenizer).value());
}

TEST(ChatTemplateTest, NoneEncodesEachTurnAsAnExample) {
  EXPECT_EQ(render(tiny_tokenizer(), ""), "[500]S\n\nU A[501][500]V");
}

TEST(ChatTemplateTest, ChatMl) {
  SortedJson definition = tiny_tokenizer();
  definition["post_processor"] = nullptr;
  add_special_token(definition, "<|im_start|>");
  add_special_token(definition, "<|im_end|>");
  EXPECT_EQ(render(definition, "chatml"),
            "[502]system\nS[503]\n[502]user\nU [503]\n[502]assistant\nA[503]\n"
            "[502]user\nV[503]\n[502]assistant\n");
}

TEST(ChatTemplateTest, Llama3HasOneOpeningTokenWhoeverAddsIt) {
  SortedJson definition = tiny_tokenizer();
  definition["added_tokens"][0]["content"] = "<|begin_of_text|>";
  for (const char* marker : {"<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"}) {
    add_special_token(definition, marker);
  }
  const std::string expected =
      "[500][502]system[503]\n\nS[504][502]user[503]\n\nU[504][502]assistant[503]\n\nA[504]"
      "[502]user[503]\n\nV[504][502]assistant[503]\n\n";
  EXPECT_EQ(render(definition, "llama3"), expected);
  definition["post_processor"] = nullptr;
  EXPECT_EQ(render(definition, "llama3"), expected);
}

TEST(ChatTemplateTest, RefusesOtherNames) {
  EXPECT_THAT(refusal_message(parse_chat_template("alpaca")), has_all("alpaca", "chatml"));
}

}  // namespace
}  // namespace lockstep::testing

// tokenizer.json as it is converted from SentencePiece.
#include "runtime/io/json.h"
#include "runtime/text/tokenizer.h"
#include "test/support/paths.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// The vocabulary of the files in test/cases/tokenizers.
enum : int32_t { kUnknown, kBos, kEos, kC3, kA9, kSpace, kA, kB, kYou, kSpaces, kSpaceA, kSpaceAb };

absl::StatusOr<std::unique_ptr<Tokenizer>> load(const std::string& name,
                                                const std::string& patch = "{}") {
  SortedJson definition =
      read_sorted_json(source_path("test/cases/tokenizers/" + name + ".json")).value();
  definition.merge_patch(SortedJson::parse(patch));
  const ScratchFolder folder;
  folder.write("tokenizer.json", definition.dump());
  return Tokenizer::load(folder.path());
}

TokenIds encode(const std::string& text, const std::string& patch = "{}") {
  return load("metaspace", patch).value()->encode(text).value();
}

TEST(MetaspaceTest, BothFormsEncodePromptsAndReplies) {
  for (const char* name : {"metaspace", "prepend"}) {
    ASSERT_OK_AND_ASSIGN(const auto tokenizer, load(name));
    EXPECT_THAT(*tokenizer->encode_prompt("ab a你"), ElementsAre(kBos, kSpaceAb, kSpaceA, kYou));
    EXPECT_THAT(*tokenizer->encode_reply("a  b"), ElementsAre(kSpaceA, kSpaces, kB, kEos));
    EXPECT_THAT(*tokenizer->encode(""), IsEmpty());
  }
}

TEST(MetaspaceTest, OnlyPrependAddsToALeadingSpace) {
  EXPECT_THAT(encode(" a"), ElementsAre(kSpaceA));
  EXPECT_THAT(*load("prepend").value()->encode(" a</s>a"), ElementsAre(kSpaces, kA, kEos, kSpaceA));
}

TEST(MetaspaceTest, FollowsEachPrependScheme) {
  const auto with = [](const std::string& fields) {
    return encode("a</s>a", R"({"pre_tokenizer": {)" + fields + "}}");
  };
  EXPECT_THAT(with(R"("prepend_scheme": "first")"), ElementsAre(kSpaceA, kEos, kA));
  EXPECT_THAT(with(R"("prepend_scheme": "always")"), ElementsAre(kSpaceA, kEos, kSpaceA));
  EXPECT_THAT(with(R"("prepend_scheme": "never")"), ElementsAre(kA, kEos, kA));
  EXPECT_THAT(with(R"("prepend_scheme": null)"), ElementsAre(kSpaceA, kEos, kSpaceA));
  EXPECT_THAT(with(R"("prepend_scheme": null, "add_prefix_space": false)"),
              ElementsAre(kA, kEos, kA));
  EXPECT_THAT(encode("<s>a"), ElementsAre(kBos, kA));
}

TEST(MetaspaceTest, SplitKeepsMergesWithinWords) {
  EXPECT_THAT(encode("a  a"), ElementsAre(kSpaceA, kSpaces, kA));
  EXPECT_THAT(encode("a  a", R"({"pre_tokenizer": {"split": true}})"),
              ElementsAre(kSpaceA, kSpace, kSpaceA));
}

TEST(MetaspaceTest, FallsBackToBytesAndThenToTheUnknownToken) {
  EXPECT_THAT(encode("é"), ElementsAre(kSpace, kC3, kA9));
  EXPECT_THAT(encode("è😀b好"), ElementsAre(kSpace, kUnknown, kB, kUnknown));
  EXPECT_THAT(encode("è😀", R"({"model": {"fuse_unk": false}})"),
              ElementsAre(kSpace, kUnknown, kUnknown));
  EXPECT_THAT(encode("é", R"({"model": {"byte_fallback": false}})"), ElementsAre(kSpace, kUnknown));
  EXPECT_THAT(encode("èb", R"({"model": {"unk_token": null}})"), ElementsAre(kSpace, kB));
}

// The text is one word, and quadratic work on it would outlast the test's time limit.
TEST(MetaspaceTest, EncodesALongText) {
  constexpr size_t kWords = 500'000;
  std::string text = "ab";
  for (size_t word = 1; word < kWords; ++word) {
    text += " ab";
  }
  for (const char* name : {"metaspace", "prepend"}) {
    EXPECT_TRUE(load(name).value()->encode(text).value() == TokenIds(kWords, kSpaceAb));
  }
}

TEST(MetaspaceTest, RefusesWhatItCannotFollow) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"pre_tokenizer": {"prepend_scheme": "often"}})", "often"},
      {R"({"pre_tokenizer": {"replacement": "__"}})", "one character"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "a lone Metaspace"},
      {R"({"normalizer": {"type": "Replace", "pattern": {"Regex": " +"}, "content": " "}})",
       "Regex"},
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "NFC"}]}})",
       "one of each"},
      {R"({"model": {"unk_token": "<?>"}})", "<?>"}};
  for (const auto& [patch, expected] : cases) {
    EXPECT_THAT(refusal_message(load("metaspace", patch)), has_all("tokenizer.json", expected));
  }
}

}  // namespace
}  // namespace lockstep::testing

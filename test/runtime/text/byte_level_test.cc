#include <algorithm>

#include <regex.h>

#include "runtime/text/pre_tokenizer.h"
#include "test/runtime/text/tiny_tokenizer.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

class ByteLevelTest : public ::testing::Test {
 protected:
  absl::StatusOr<std::unique_ptr<Tokenizer>> load() {
    folder_.write("tokenizer.json", definition_.dump());
    return Tokenizer::load(folder_.path());
  }

  TokenIds encode(const std::string& text) {
    const auto tokenizer = load();
    EXPECT_EQ(tokenizer.status(), absl::OkStatus());
    return tokenizer.ok() ? (*tokenizer)->encode(text).value() : TokenIds();
  }

  int32_t end_of_sequence() { return load().value()->special_tokens().end_of_sequence; }

  ScratchFolder folder_;
  SortedJson definition_ = tiny_tokenizer({{"b", "c"}, {"a", "b"}, {"a", "a"}, {"Ġ", "a"}});
};

std::vector<std::string> words_of(const std::string& text, const std::string& first_steps,
                                  const std::string& byte_level) {
  const SortedJson part =
      SortedJson::parse(R"({"type": "Sequence", "pretokenizers": [)" + first_steps +
                        R"({"type": "ByteLevel", )" + byte_level + "}]}");
  std::vector<std::string> words;
  EXPECT_EQ(PreTokenizer::parse(part, "file")
                .value()
                .split(text, [&](std::string_view word) { words.emplace_back(word); }),
            absl::OkStatus());
  return words;
}

constexpr const char* kWithRegex = R"("add_prefix_space": false)";
constexpr const char* kWithoutRegex = R"("add_prefix_space": false, "use_regex": false)";

TEST(PreTokenizerTest, SplitsAsGpt2) {
  EXPECT_THAT(words_of("I'll pay   $120\n\n你好 ", "", kWithRegex),
              ElementsAre("I", "'ll", " pay", "  ", " $", "120", "\n", "\n", "你好", " "));
  EXPECT_THAT(words_of("a b", "", R"("add_prefix_space": true)"), ElementsAre(" a", " b"));
  EXPECT_THAT(words_of("!\u180e", "", kWithRegex), ElementsAre("!\u180e"));
}

TEST(PreTokenizerTest, SplitsDigits) {
  EXPECT_THAT(words_of("a 12½", R"({"type": "Digits", "individual_digits": true},)", kWithRegex),
              ElementsAre("a", " ", "1", "2", "½"));
  EXPECT_THAT(words_of("a12b", R"({"type": "Digits"},)", kWithoutRegex),
              ElementsAre("a", "12", "b"));
}

TEST(PreTokenizerTest, SplitsAsLlama3) {
  const std::string split =
      R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")"
      R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}|)"
      R"( ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},)";
  EXPECT_THAT(words_of("IT'S 12345.\n\n(ok \n x", split, kWithoutRegex),
              ElementsAre("IT", "'S", " ", "123", "45", ".\n\n", "(ok", " \n", " x"));
}

// The expected words are those of tokenizers 0.23.3.
TEST(PreTokenizerTest, ItsLibraryLeavesTheProcessThePatternsOfPosix) {
  regex_t pattern;
  ASSERT_EQ(regcomp(&pattern, "^a+$", REG_EXTENDED), 0);
  EXPECT_EQ(regexec(&pattern, "aaa", 0, nullptr, 0), 0);
  regfree(&pattern);
}

TEST(PreTokenizerTest, ReadsPatternsAsTheTokenizersLibrary) {
  const auto words = [](const std::string& regex, const std::string& text) {
    const Json split = {
        {"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", regex}}}};
    return words_of(text, split.dump() + ",", kWithoutRegex);
  };
  EXPECT_THAT(words(R"(\p{Han}+)", "你好。再见"), ElementsAre("你好", "。", "再见"));
  EXPECT_THAT(words(R"([\p{L}&&[^\p{Han}]]+)", "ab你c"), ElementsAre("ab", "你", "c"));
  EXPECT_THAT(words(R"(\d{1,3}+)", "12345x"), ElementsAre("12345", "x"));
  EXPECT_THAT(words(R"(\h)", "a z"), ElementsAre("a", " z"));
  EXPECT_THAT(words("a*", "é你aab"), ElementsAre("é", "你", "aa", "b"));
  EXPECT_THAT(words(R"(\d)", std::string(5000, 'x') + "1"),
              ElementsAre(std::string(5000, 'x'), "1"));
}

TEST(PreTokenizerTest, RemovesMatchesOrGaps) {
  const std::string start =
      R"({"type": "Split", "behavior": "Removed", "pattern": {"String": "."})";
  EXPECT_THAT(words_of("a.b", start + "},", kWithoutRegex), ElementsAre("a", "b"));
  EXPECT_THAT(words_of("a.b", start + R"(, "invert": true},)", kWithoutRegex), ElementsAre("."));
}

TEST_F(ByteLevelTest, MergesByRankThenFromTheLeft) {
  EXPECT_THAT(encode("abc"), ElementsAre('a', 256));
  EXPECT_THAT(encode("aaa a"), ElementsAre(258, 'a', 259));
  definition_["model"]["merges"] = {"a b", "b c"};
  EXPECT_THAT(encode("abc"), ElementsAre(257, 'c'));
}

TEST_F(ByteLevelTest, AgreesWithMergingOnePairAtATime) {
  const std::vector<std::pair<std::string, std::string>> merges = {
      {"a", "b"}, {"b", "a"}, {"a", "a"}, {"ab", "a"}, {"b", "b"}, {"ab", "ab"}, {"aa", "bb"}};
  definition_ = tiny_tokenizer(merges);
  ASSERT_OK_AND_ASSIGN(const auto tokenizer, load());
  for (int bits = 0; bits < 1 << 10; ++bits) {
    std::string word;
    std::vector<std::string> pieces;
    for (int place = 0; place < 10; ++place) {
      word += pieces.emplace_back((bits >> place & 1) == 0 ? "a" : "b");
    }
    for (size_t rank = 0; rank < merges.size();) {
      const auto left = std::ranges::adjacent_find(pieces, [&](const auto& one, const auto& two) {
        return std::pair(one, two) == merges[rank];
      });
      rank = left == pieces.end() ? rank + 1 : 0;
      if (left != pieces.end()) {
        *left += left[1];
        pieces.erase(left + 1);
      }
    }
    TokenIds expected;
    for (const std::string& piece : pieces) {
      expected.push_back(*tokenizer->find(piece));
    }
    ASSERT_EQ(*tokenizer->encode(word), expected) << word;
  }
}

// Quadratic time would run into the test's time limit.
TEST_F(ByteLevelTest, EncodesHugeWords) {
  EXPECT_EQ(encode(std::string(2'000'000, 'a')).size(), 1'000'000);
  EXPECT_EQ(encode(std::string(2'000'000, ' ') + "x").size(), 2'000'001);
}

TEST_F(ByteLevelTest, IgnoreMergesPrefersAWholeWord) {
  definition_["model"]["vocab"]["Ġxyz"] = 300;
  EXPECT_EQ(spell(encode(" xyz")), " xyz");
  definition_["model"]["ignore_merges"] = true;
  EXPECT_EQ(spell(encode(" xyz xyzz")), "[300] xyzz");
}

TEST_F(ByteLevelTest, SkipsAByteWithoutAToken) {
  definition_["model"]["vocab"].erase("x");
  EXPECT_THAT(encode("bxc"), ElementsAre(256));
}

TEST_F(ByteLevelTest, FindsTheLongestAddedTokenAndStripsAroundIt) {
  add_special_token(definition_, "<s>>");
  EXPECT_EQ(spell(encode("x<s><s>> <s")), "x[500][502] <s");
  definition_["added_tokens"][0]["lstrip"] = true;
  definition_["added_tokens"][2]["rstrip"] = true;
  EXPECT_EQ(spell(encode("x\u3000 <s> y <s>>\n z")), "x[500] y [502]z");
}

TEST_F(ByteLevelTest, ComposesCharactersOnlyIfAsked) {
  EXPECT_EQ(spell(encode("e\u0301")), "e\u0301");
  definition_["normalizer"] = {{"type", "NFC"}};
  definition_["added_tokens"].push_back({{"id", 502}, {"content", "\u00f1"}, {"normalized", true}});
  EXPECT_EQ(spell(encode("e\u0301n\u0303")), "\u00e9[502]");
}

TEST_F(ByteLevelTest, PromptsGetTheTemplateAndRepliesGetEos) {
  ASSERT_OK_AND_ASSIGN(const auto tokenizer, load());
  EXPECT_THAT(*tokenizer->encode_prompt("x"), ElementsAre(kTinyBos, 'x'));
  EXPECT_THAT(*tokenizer->encode_reply("x"), ElementsAre('x', kTinyEos));
}

TEST_F(ByteLevelTest, TakesEosFromTheMostSpecificFile) {
  folder_.write("config.json", R"({"eos_token_id": [7, 8]})");
  EXPECT_EQ(end_of_sequence(), 7);
  folder_.write("special_tokens_map.json", R"({"eos_token": {"content": "<s>"}})");
  EXPECT_EQ(end_of_sequence(), kTinyBos);
  folder_.write("tokenizer_config.json", R"({"eos_token": "bc", "added_tokens_decoder": {}})");
  EXPECT_EQ(end_of_sequence(), 256);
  folder_.write("tokenizer_config.json", R"({"eos_token": "<e>", "added_tokens_decoder": {}})");
  EXPECT_THAT(refusal_message(load()), has_all("eos_token \"<e>\"", "not in the vocabulary"));
}

TEST_F(ByteLevelTest, RefusesWhatWouldChangeIds) {
  const auto before_byte_level = [](const std::string& step) {
    return R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [)" + step +
           R"(, {"type": "ByteLevel"}]}})";
  };
  const auto split = [&](const std::string& regex) {
    return before_byte_level(R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")" +
                             regex + "\"}}");
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"normalizer": {"type": "Lowercase"}})", "Lowercase"},
      {R"({"pre_tokenizer": {"type": "Whitespace"}})", "Whitespace"},
      {before_byte_level(R"({"type": "Punctuation"})"), "Punctuation"},
      {before_byte_level(R"({"type": "Split", "behavior": "Contiguous"})"), "Contiguous"},
      {split("("), "parenthesis"},
      {R"({"post_processor": {"type": "RobertaProcessing"}})", "RobertaProcessing"},
      {R"({"post_processor": {"type": "TemplateProcessing", "single": [7]}})", "is 7"},
      {R"({"model": {"type": "Unigram"}})", "Unigram"},
      {R"({"model": {"dropout": 0.1}})", "dropout is 0.1"},
      {R"({"model": {"byte_fallback": true}})", "byte_fallback"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "</w>"},
      {R"({"model": {"unk_token": "a", "vocab": {"x": null}}})", "unk_token"},
      {R"({"model": {"ignore_merges": "yes"}})", "true or false"},
      {R"({"model": {"vocab": {"x": -1}}})", "-1"},
      {R"({"model": {"merges": ["x y"]}})", "merges[0]"},
      {R"({"added_tokens": [{"id": 1, "content": "x", "single_word": true}]})", "single_word"},
      {R"({"added_tokens": [{"id": 1, "content": ""}]})", "added token"},
  };
  for (const auto& [patch, expected] : cases) {
    definition_ = tiny_tokenizer();
    definition_.merge_patch(SortedJson::parse(patch));
    EXPECT_THAT(refusal_message(load()), has_all("tokenizer.json", expected));
  }
}

TEST_F(ByteLevelTest, RefusesSettingsThatWouldChangeIds) {
  for (const std::string key : {"add_prefix_space", "split_special_tokens"}) {
    folder_.write("tokenizer_config.json", "{\"" + key + "\": true}");
    EXPECT_THAT(refusal_message(load()), has_all("tokenizer_config.json", key));
  }
}

}  // namespace
}  // namespace lockstep::testing

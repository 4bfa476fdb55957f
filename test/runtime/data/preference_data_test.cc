#include "runtime/data/preference_data.h"

#include "absl/strings/str_replace.h"

#include "runtime/io/file.h"
#include "test/runtime/text/tiny_tokenizer.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::SizeIs;

class PreferenceDataTest : public ::testing::Test {
 protected:
  // For short lines, `rows` has single quotes, and U:, A: and S: open a message.
  absl::StatusOr<PreferenceData> load(const std::string& rows) {
    options_.file = folder_.write(
        "pairs.jsonl", absl::StrReplaceAll(rows, {{"'", "\""},
                                                  {"U:", R"("role":"user","content":)"},
                                                  {"A:", R"("role":"assistant","content":)"},
                                                  {"S:", R"("role":"system","content":)"}}));
    return load_preference_data(options_);
  }

  // The one pair in `row` as "prompt|chosen|rejected", with BOS as ^ and EOS as $.
  std::string pair_of(const std::string& row) {
    const auto data = load(row);
    if (!data.ok()) {
      return data.status().ToString();
    }
    const PreferencePair& pair = data->rows.at(0).at(0);
    return absl::StrReplaceAll(
        spell(pair.prompt) + "|" + spell(pair.chosen) + "|" + spell(pair.rejected),
        {{"[500]", "^"}, {"[501]", "$"}});
  }

  void expect_refusals(const std::vector<std::pair<std::string, std::string>>& cases) {
    for (const auto& [row, expected] : cases) {
      EXPECT_THAT(refusal_message(load("\n" + row)), has_all("pairs.jsonl:2: ", expected, "\n  "));
    }
  }

  ScratchFolder folder_;
  int tokenizer_requests_ = 0;
  PreferenceOptions options_{.find_tokenizer =
                                 [this] {
                                   ++tokenizer_requests_;
                                   return folder_.write("tokenizer.json", tiny_tokenizer().dump());
                                 },
                             .vocabulary_size = 512,
                             .row_length = 200,
                             .prompt_limit = 100};
};

TEST_F(PreferenceDataTest, TokenIdsAreUsedAsTheyAreWithoutATokenizer) {
  ASSERT_OK_AND_ASSIGN(const PreferenceData data,
                       load("{'prompt_ids':[0],'chosen_ids':[511,0],'rejected_ids':[7],'x':1}"));
  EXPECT_THAT(data.rows[0][0].prompt, ElementsAre(0));
  EXPECT_THAT(data.rows[0][0].chosen, ElementsAre(511, 0));
  EXPECT_THAT(data.rows[0][0].rejected, ElementsAre(7));
  EXPECT_EQ(tokenizer_requests_, 0);
}

TEST_F(PreferenceDataTest, PaddleRowsAreStrippedAndSorted) {
  EXPECT_EQ(pair_of("{'src':[' q\u3000'],'tgt':[],'response':['a\\n',' b'],'sort':[1,0]}"),
            "^q|a$|b$");
  EXPECT_EQ(pair_of("{'src':'q','tgt':'','response':['a','b'],'sort':[-1,0.5]}"), "^q|b$|a$");
  EXPECT_EQ(pair_of("{'src':['q','r'],'tgt':'t','response':['a','b'],'sort':[2,1]}"),
            "^qt$^r|a$|b$");
}

TEST_F(PreferenceDataTest, TrlStringsKeepTheirWhiteSpace) {
  EXPECT_EQ(pair_of("{'prompt':'q ','chosen':' a','rejected':'b\\n','src':'web'}"), "^q | a$|b\n$");
}

TEST_F(PreferenceDataTest, WithoutAPromptItIsTheCommonStart) {
  EXPECT_EQ(pair_of("{'chosen':'It is blue','rejected':'It is red'}"), "^It is| blue$| red$");
  EXPECT_EQ(pair_of("{'prompt':null,'chosen':'xé','rejected':'xè'}"), "^x|é$|è$");
  EXPECT_EQ(pair_of("{'chosen':'ab','rejected':'abc'}"), "^a|b$|bc$");
  EXPECT_EQ(pair_of("{'chosen':[{U:'q'},{A:'a'}],'rejected':[{U:'q'},{A:'b'}]}"), "^q|a$|b$");
}

TEST_F(PreferenceDataTest, MessagesJoinThePromptWithoutRepeatingIt) {
  EXPECT_EQ(pair_of("{'prompt':[{S:'s'},{U:'q'}],'chosen':[{A:'a'}],'rejected':'b'}"),
            "^s\n\nq|a$|b$");
  const std::string whole = "'chosen':[{U:'q'},{A:'a'}],'rejected':[{U:'q'},{A:'b'}]}";
  EXPECT_EQ(pair_of("{'prompt':'q'," + whole), "^q|a$|b$");
  EXPECT_EQ(pair_of("{'prompt':[{U:'q'}]," + whole), "^q|a$|b$");
  EXPECT_EQ(pair_of("{'prompt':[{S:'s'}]," + whole), "^s\n\nq|a$|b$");
}

TEST_F(PreferenceDataTest, AChatTemplateWrapsEveryExplicitPrompt) {
  options_.chat_template = "chatml";
  const std::string expected = "^<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n|a$|b$";
  EXPECT_EQ(pair_of("{'prompt':'q','chosen':'a','rejected':'b'}"), expected);
  EXPECT_EQ(pair_of("{'src':'q','response':['a','b'],'sort':[1,0]}"), expected);
  EXPECT_EQ(pair_of("{'chosen':'qa','rejected':'qb'}"), "^q|a$|b$");
  EXPECT_THAT(load("{'prompt':'q','chosen':'a','rejected':'b'}")->report, has_all("in pieces"));
}

TEST_F(PreferenceDataTest, PacksCutsAndReports) {
  options_.row_length = 10;
  options_.prompt_limit = 3;
  options_.packing = Packing::kInOrder;
  ASSERT_OK_AND_ASSIGN(const PreferenceData data,
                       load("{'prompt':'q','chosen':'a','rejected':'a'}\n"
                            "{'chosen':'qa','rejected':'qb'}\n"
                            "{'prompt':[{S:'s'},{U:'q'}],'chosen':'aaaaa','rejected':'bbbbb'}"));
  EXPECT_THAT(data.rows, ElementsAre(SizeIs(2), SizeIs(1)));
  EXPECT_THAT(data.report,
              has_all("3 pairs in 2 rows of 10 positions, 100% full",
                      "1 pair cut to fit, by 2 prompt tokens and 4 reply tokens",
                      "1 pair with equal replies", "1 prompt taken", "1 conversation"));
  EXPECT_EQ(tokenizer_requests_, 1);
}

TEST_F(PreferenceDataTest, RefusesBadTokenIds) {
  const std::string start = "{'prompt_ids':[1],'chosen_ids':[2],'rejected_ids':";
  expect_refusals({
      {start + "[1,512]}", "rejected_ids[1] is 512, outside the model's vocabulary of 512"},
      {start + "[-100]}", "is -100"},
      {start + "[4294967297]}", "is 4294967297"},
      {start + "[1.5]}", "1.5, which is not an integer"},
      {start + "['1']}", "not an integer"},
      {start + "[]}", "empty"},
      {start + "7}", "not a list"},
      {"{'prompt_ids':[1],'chosen_ids':[2]}", "rejected_ids is missing"},
  });
}

TEST_F(PreferenceDataTest, RefusesBadPaddleRows) {
  expect_refusals({
      {"{'src':'q','response':['a','b'],'sort':[1,1.0]}", "sort is [1,1.0], a tie"},
      {"{'src':'q','response':['a','b'],'sort':['1','0']}", "not two numbers"},
      {"{'src':'q','response':['a','b']}", "sort is missing"},
      {"{'src':'q','response':['a','b','c'],'sort':[1,0]}", "exactly two"},
      {"{'src':'q','response':['a',' '],'sort':[1,0]}", "response[1] is \" \", which is empty"},
      {"{'src':[7],'response':['a','b'],'sort':[1,0]}", "src[0] is 7"},
      {"{'src':[],'response':['a','b'],'sort':[1,0]}", "src is []"},
      {"{'src':'q','tgt':['t'],'response':['a','b'],'sort':[1,0]}", "one fewer"},
      {"{'src':'q','tgt':'t'}", "response is missing"},
  });
}

TEST_F(PreferenceDataTest, RefusesBadTrlRows) {
  expect_refusals({
      {"{'prompt':'q','chosen':'a'}", "rejected is missing"},
      {"{'prompt':'q','chosen':'a','rejected':null}", "rejected is null"},
      {"{'prompt':'q','chosen':'','rejected':'b'}", "chosen is \"\", an empty reply"},
      {"{'prompt':'','chosen':'a','rejected':'b'}", "prompt is \"\""},
      {"{'prompt':7,'chosen':'a','rejected':'b'}", "prompt is 7"},
      {"{'question':'q','chosen':'a','rejected':'b'}", "Add a prompt"},
      {"{'Prompt':'q','chosen':'The a','rejected':'The b'}", "Rename"},
      {"{'prompt':[{'from':'human'}],'chosen':'a','rejected':'b'}", "prompt[0]"},
      {"{'prompt':[{'role':'bot','content':'q'}],'chosen':'a','rejected':'b'}", "\"bot\""},
      {"{'prompt':[{A:'q'}],'chosen':'a','rejected':'b'}", "End the prompt"},
      {"{'prompt':'q','chosen':[{U:'a'}],'rejected':'b'}", "holds no reply"},
      {"{'chosen':[{U:'q'},{A:'a'}],'rejected':[{U:'r'},{A:'b'}]}", "at message 1"},
      {"{'text':'q'}", "not a DPO row"},
  });
}

TEST_F(PreferenceDataTest, RefusesAnEmptyFileAndAnotherModelsTokenizer) {
  EXPECT_THAT(refusal_message(load("\n")), has_all("pairs.jsonl", "no rows"));
  options_.vocabulary_size = 501;
  expect_refusals({{"{'prompt':'q','chosen':'a','rejected':'b'}", "has token 501"}});
}

TEST_F(PreferenceDataTest, ReadsRealDataWithARealTokenizer) {
  const std::filesystem::path shared = LOCKSTEP_SOURCE_DIR "/../shared/data";
  if (!is_file(shared / "gsm8k_pairs.jsonl")) {
    GTEST_SKIP() << "needs " << shared;
  }
  ASSERT_OK_AND_ASSIGN(
      const PreferenceData data,
      load_preference_data({.file = shared / "gsm8k_pairs.jsonl",
                            .find_tokenizer = [&] { return shared / "tokenizer.model"; },
                            .vocabulary_size = 32000,
                            .row_length = 256,
                            .prompt_limit = 128}));
  ASSERT_THAT(data.rows, SizeIs(731));
  for (const PreferenceRow& row : data.rows) {
    EXPECT_LE(row[0].positions(), 256);
  }
}

}  // namespace
}  // namespace lockstep::testing

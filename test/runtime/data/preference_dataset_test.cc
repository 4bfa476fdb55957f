#include "runtime/io/file.h"
#include "test/runtime/data/data_fixture.h"
#include "test/support/paths.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::SizeIs;

class PreferenceDatasetTest : public DataFixture {
 protected:
  absl::StatusOr<std::unique_ptr<Dataset>> load(const std::string& rows) {
    return load_preference_dataset(write_rows("pairs.jsonl", rows), options_);
  }

  // The one pair in `row` as "prompt|chosen|rejected".
  std::string pair_of(const std::string& row) {
    const auto data = load(row);
    if (!data.ok()) {
      return data.status().ToString();
    }
    const PreferencePair pair = rows_of(**data).at(0).pairs.at(0);
    return show(pair.prompt) + "|" + show(pair.chosen) + "|" + show(pair.rejected);
  }

  void expect_refusals(const std::vector<std::pair<std::string, std::string>>& cases) {
    for (const auto& [row, expected] : cases) {
      EXPECT_THAT(refusal_message(load("\n" + row)), has_all("pairs.jsonl:2: ", expected, "\n  "));
    }
  }
};

TEST_F(PreferenceDatasetTest, TokenIdsAreUsedAsTheyAreWithoutATokenizer) {
  ASSERT_OK_AND_ASSIGN(const auto data,
                       load("{'prompt_ids':[0],'chosen_ids':[511,0],'rejected_ids':[7],'x':1}"));
  EXPECT_THAT(rows_of(*data)[0].pairs[0].prompt, ElementsAre(0));
  EXPECT_THAT(rows_of(*data)[0].pairs[0].chosen, ElementsAre(511, 0));
  EXPECT_THAT(rows_of(*data)[0].pairs[0].rejected, ElementsAre(7));
  EXPECT_EQ(tokenizer_requests_, 0);
}

TEST_F(PreferenceDatasetTest, PaddleRowsAreStrippedAndSorted) {
  EXPECT_EQ(pair_of("{'src':[' q\u3000'],'tgt':[],'response':['a\\n',' b'],'sort':[1,0]}"),
            "^q|a$|b$");
  EXPECT_EQ(pair_of("{'src':'q','tgt':'','response':['a','b'],'sort':[-1,0.5]}"), "^q|b$|a$");
  EXPECT_EQ(pair_of("{'src':'q','response':['a','b'],'sort':['9','10']}"), "^q|b$|a$");
  EXPECT_EQ(pair_of("{'src':['q','r'],'tgt':'t','response':['a','b'],'sort':[2,1]}"),
            "^qt$^r|a$|b$");
}

TEST_F(PreferenceDatasetTest, TrlStringsKeepTheirWhiteSpace) {
  EXPECT_EQ(pair_of("{'prompt':'q ','chosen':' a','rejected':'b\\n','src':'web'}"), "^q | a$|b\n$");
}

TEST_F(PreferenceDatasetTest, WithoutAPromptItIsTheCommonStart) {
  EXPECT_EQ(pair_of("{'chosen':'It is blue','rejected':'It is red'}"), "^It is |blue$|red$");
  EXPECT_EQ(pair_of("{'prompt':null,'chosen':'ab','rejected':'abc'}"), "^ab|$|c$");
  EXPECT_EQ(pair_of("{'chosen':'ab','rejected':'ab'}"), "^ab|$|$");
  EXPECT_EQ(pair_of("{'chosen':[{U:'q'},{A:'a'}],'rejected':[{U:'q'},{A:'b'}]}"), "^q|a$|b$");
}

TEST_F(PreferenceDatasetTest, ThePromptEndsWhereAnyOfTheThreeTextsHasOtherTokens) {
  tokenizer_ = tiny_tokenizer({{"q", "a"}});
  ASSERT_OK_AND_ASSIGN(const auto data, load("{'prompt':'pq','chosen':'a','rejected':'b'}"));
  const PreferencePair pair = rows_of(*data)[0].pairs[0];
  EXPECT_THAT(pair.prompt, ElementsAre(kTinyBos, 'p'));
  EXPECT_THAT(pair.chosen, ElementsAre(256, kTinyEos));
  EXPECT_THAT(pair.rejected, ElementsAre('q', 'b', kTinyEos));
}

TEST_F(PreferenceDatasetTest, Version1SplitsAtCharacters) {
  options_.text.rules = 1;
  EXPECT_EQ(pair_of("{'chosen':'It is blue','rejected':'It is red'}"), "^It is| blue$| red$");
  EXPECT_EQ(pair_of("{'chosen':'xé','rejected':'xè'}"), "^x|é$|è$");
  EXPECT_EQ(pair_of("{'chosen':'ab','rejected':'abc'}"), "^a|b$|bc$");
}

TEST_F(PreferenceDatasetTest, ShareGptAndAlpacaPairsAreMessages) {
  EXPECT_EQ(pair_of("{'conversations':[{'from':'human','value':'q'}],"
                    "'chosen':{'from':'gpt','value':'a'},'rejected':{'from':'gpt','value':'b'}}"),
            "^q|a$|b$");
  EXPECT_EQ(pair_of("{'instruction':'q','input':'r','chosen':'a','rejected':'b'}"), "^q\nr|a$|b$");
}

TEST_F(PreferenceDatasetTest, AnEmptyReplyTrainsAndIsReportedWithItsLine) {
  const std::string row = "\n{'prompt':'q','chosen':'a','rejected':''}";
  EXPECT_EQ(pair_of(row), "^q|a$|$");
  EXPECT_THAT((*load(row))->report(), has_all("1 pair with an empty reply, on line 2"));
}

TEST_F(PreferenceDatasetTest, RefusesARowWithoutAPromptAmongRowsWithOne) {
  const std::string bare = "{'chosen':'The a','rejected':'The b'}\n";
  const std::string whole = "{'prompt':'q','chosen':'a','rejected':'b'}\n";
  EXPECT_THAT(refusal_message(load(whole + bare)),
              has_all("pairs.jsonl:2: this row has no prompt"));
  EXPECT_THAT(refusal_message(load(bare + whole)),
              has_all("pairs.jsonl:1: this row has no prompt"));
  EXPECT_THAT((*load(bare))->report(), has_all("1 prompt taken"));
}

TEST_F(PreferenceDatasetTest, MessagesJoinThePromptWithoutRepeatingIt) {
  EXPECT_EQ(pair_of("{'prompt':[{S:'s'},{U:'q'}],'chosen':[{A:'a'}],'rejected':'b'}"),
            "^s\n\nq|a$|b$");
  const std::string whole = "'chosen':[{U:'q'},{A:'a'}],'rejected':[{U:'q'},{A:'b'}]}";
  EXPECT_EQ(pair_of("{'prompt':'q'," + whole), "^q|a$|b$");
  EXPECT_EQ(pair_of("{'prompt':[{U:'q'}]," + whole), "^q|a$|b$");
  EXPECT_THAT((*load("{'prompt':'other'," + whole))->report(), has_all(R"(not read: "prompt")"));
  EXPECT_EQ(pair_of("{'prompt':[{U:'q'}],'chosen':[{S:'s'},{U:'q'},{A:'a'}],"
                    "'rejected':[{S:'s'},{U:'q'},{A:'b'}]}"),
            "^s\n\nq|a$|b$");
  EXPECT_EQ(pair_of("{'prompt':[{S:'s'}]," + whole), "^s\n\nq|a$|b$");
}

TEST_F(PreferenceDatasetTest, AChatTemplateWrapsEveryExplicitPrompt) {
  options_.chat_template = "chatml";
  const std::string expected = "^<|im_start|>user\nq<|im_end|>\n<|im_start|>assistant\n|a$|b$";
  EXPECT_EQ(pair_of("{'prompt':'q','chosen':'a','rejected':'b'}"), expected);
  EXPECT_EQ(pair_of("{'src':'q','response':['a','b'],'sort':[1,0]}"), expected);
  EXPECT_EQ(pair_of("{'chosen':'qa','rejected':'qb'}"), "^q|a$|b$");
  EXPECT_THAT((*load("{'prompt':'q','chosen':'a','rejected':'b'}"))->report(),
              has_all("in pieces"));
}

TEST_F(PreferenceDatasetTest, PacksCutsAndReports) {
  options_.row_length = 10;
  options_.prompt_limit = 3;
  options_.packing = Packing::kInOrder;
  ASSERT_OK_AND_ASSIGN(const auto data,
                       load("{'prompt':'q','chosen':'a','rejected':'a'}\n"
                            "{'prompt':'q','chosen':'a','rejected':'b'}\n"
                            "{'prompt':[{S:'s'},{U:'q'}],'chosen':'aaaaa','rejected':'bbbbb'}"));
  EXPECT_THAT(rows_of(*data),
              ElementsAre(Field(&Row::pairs, SizeIs(2)), Field(&Row::pairs, SizeIs(1))));
  EXPECT_THAT(data->report(), has_all("3 pairs in 2 rows of 10 positions, 100% full",
                                      "1 pair cut to fit, by 2 prompt tokens and 4 reply tokens",
                                      "1 pair with equal replies", "1 conversation"));
  EXPECT_EQ(tokenizer_requests_, 1);
}

TEST_F(PreferenceDatasetTest, RefusesBadTokenIds) {
  const std::string start = "{'prompt_ids':[1],'chosen_ids':[2],'rejected_ids':";
  expect_refusals({
      {start + "[1,512]}", "rejected_ids[1] is 512, outside the model's vocabulary of 512"},
      {start + "[-100]}", "is -100"},
      {start + "[4294967297]}", "is 4294967297"},
      {start + "[1.5]}", "1.5, which is not an integer"},
      {start + "['one']}", "not an integer"},
      {start + "[]}", "empty"},
      {start + "7}", "not a list"},
      {"{'prompt_ids':[1],'chosen_ids':[2]}", "rejected_ids is missing"},
  });
}

TEST_F(PreferenceDatasetTest, RefusesBadPaddleRows) {
  expect_refusals({
      {"{'src':'q','response':['a','b'],'sort':[1,1.0]}", "sort is [1,1.0], a tie"},
      {"{'src':'q','response':['a','b'],'sort':['nan','0']}", "not two numbers"},
      {"{'src':'q','response':['a','b']}", "sort is missing"},
      {"{'src':'q','response':['a','b','c'],'sort':[1,0]}", "exactly two"},
      {"{'src':[7],'response':['a','b'],'sort':[1,0]}", "src[0] is 7"},
      {"{'src':[],'response':['a','b'],'sort':[1,0]}", "src is []"},
      {"{'src':'q','tgt':['t'],'response':['a','b'],'sort':[1,0]}", "one fewer"},
      {"{'src':'q','tgt':'t'}", "response is missing"},
  });
}

TEST_F(PreferenceDatasetTest, RefusesBadTrlRows) {
  expect_refusals({
      {"{'prompt':'q','chosen':'a'}", "rejected is missing"},
      {"{'prompt':'q','chosen':'a','rejected':null}", "rejected is null"},
      {"{'prompt':'','chosen':'a','rejected':'b'}", "prompt is \"\""},
      {"{'prompt':7,'chosen':'a','rejected':'b'}", "prompt is 7"},
      {"{'topic':'q','chosen':'a','rejected':'b'}", "Add a prompt"},
      {"{'input':'q','chosen':'The a','rejected':'The b'}", "Rename"},
      {"{'Prompt':'q','chosen':'The a','rejected':'The b'}", "Rename"},
      {"{'prompt':[{'from':'human'}],'chosen':'a','rejected':'b'}", "prompt[0]"},
      {"{'prompt':[{'role':'bot','content':'q'}],'chosen':'a','rejected':'b'}", "\"bot\""},
      {"{'prompt':[{A:'q'}],'chosen':'a','rejected':'b'}", "End the prompt"},
      {"{'prompt':'q','chosen':[{U:'a'}],'rejected':'b'}", "holds no reply"},
      {"{'chosen':[{U:'q'},{A:'a'}],'rejected':[{U:'r'},{A:'b'}]}", "at message 1"},
      {"{'text':'q'}", "not a DPO row"},
  });
}

TEST_F(PreferenceDatasetTest, RefusesAnEmptyFileAndAnotherModelsTokenizer) {
  EXPECT_THAT(refusal_message(load("\n")), has_all("pairs.jsonl", "no rows"));
  options_.vocabulary_size = 501;
  expect_refusals({{"{'prompt':'q','chosen':'a','rejected':'b'}", "has token 501"}});
}

TEST_F(PreferenceDatasetTest, ReadsRealDataWithARealTokenizer) {
  const std::filesystem::path shared = source_path("../shared/data");
  if (!is_file(shared / "gsm8k_pairs.jsonl")) {
    GTEST_SKIP() << "needs " << shared;
  }
  ASSERT_OK_AND_ASSIGN(
      const auto data,
      load_preference_dataset(shared / "gsm8k_pairs.jsonl",
                              {.find_tokenizer = [&] { return shared / "tokenizer.model"; },
                               .vocabulary_size = 32000,
                               .row_length = 256,
                               .prompt_limit = 128}));
  ASSERT_EQ(data->size(), 731);
  for (const Row& row : rows_of(*data)) {
    EXPECT_LE(row.pairs[0].positions(), 256);
  }
}

}  // namespace
}  // namespace lockstep::testing

#include <chrono>
#include <csignal>
#include <thread>

#include <sys/resource.h>

#include "test/runtime/data/data_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

using InstructionDatasetTest = ExampleFixture;

TEST_F(InstructionDatasetTest, TokenIdsAreUsedAsTheyAreWithoutATokenizer) {
  ASSERT_OK_AND_ASSIGN(const auto data,
                       load("{'input_ids':[0,'511',7.0],'labels':['-100',0,9],'prompt':'q'}"));
  const Example example = rows_of(*data)[0].examples[0];
  EXPECT_THAT(example.ids, ElementsAre(0, 511, 7));
  EXPECT_THAT(example.labels, ElementsAre(kNoLabel, 0, 9));
  EXPECT_EQ(tokenizer_requests_, 0);
}

TEST_F(InstructionDatasetTest, EveryReplyIsLabelledWithItsEnd) {
  EXPECT_EQ(example_of("{'src':' q\\n','tgt':'a ','id':3}"), "^qa$|__a$");
  EXPECT_EQ(example_of("{'src':['q','r'],'tgt':['a','bc']}"), "^qa$^rbc$|__a$__bc$");
  EXPECT_EQ(example_of("{'prompt':'q ','completion':' a'}"), "^q  a$|___ a$");
  EXPECT_EQ(example_of("{'messages':[{S:'s'},{U:'q'},{A:'a'},{A:'b'},{U:'r'}],'prompt':'q'}"),
            "^s\n\nqa$b$|_____a$b$");
}

TEST_F(InstructionDatasetTest, MasksOfTokenIdsAreHonoured) {
  EXPECT_EQ(example_of("{'input_ids':[97,98,99,0],'attention_mask':[1,1,1,0],"
                       "'completion_mask':[0,0,1,1]}"),
            "abc|__c");
  EXPECT_EQ(example_of("{'input_ids':[97,98,99],'labels':[97,98,99],'assistant_masks':[0,1,0]}"),
            "abc|_b_");
}

TEST_F(InstructionDatasetTest, OtherFormsEqualTheirMessages) {
  const std::string expected =
      example_of("{'messages':[{S:'s'},{U:'p'},{A:'b'},{U:'q\\nr'},{A:'a'}]}");
  EXPECT_EQ(expected, "^s\n\npb$^q\nra$|_____b$____a$");
  EXPECT_EQ(example_of("{'system':'s','history':[['p','b']],'instruction':'q','input':'r',"
                       "'output':'a'}"),
            expected);
  EXPECT_EQ(example_of("{'system':'s','conversations':[{'from':'human','value':'p'},"
                       "{'from':'gpt','value':'b'},{'from':'human','value':'q\\nr'},"
                       "{'from':'gpt','value':'a'}]}"),
            expected);
  EXPECT_EQ(example_of("{'messages':[{'role':' "
                       "System','content':'s'},{U:'p'},{A:'b'},{U:[{'type':'text','text':'q\\n'},"
                       "{'type':'text','text':'r'}]},{A:'a'}]}"),
            expected);
}

TEST_F(InstructionDatasetTest, PlainTextGetsEachSpecialTokenOnce) {
  EXPECT_EQ(example_of("{'text':'ab'}"), "^ab$|^ab$");
  EXPECT_EQ(example_of("{'text':'<s>ab<|endoftext|>'}"), "^ab$|^ab$");
  EXPECT_EQ(example_of("{'prompt':'<s>q','completion':'a<|endoftext|>'}"), "^qa$|__a$");
}

TEST_F(InstructionDatasetTest, ATokenAcrossTheStartOfAReplyIsLabelled) {
  tokenizer_ = tiny_tokenizer({{"q", "a"}});
  ASSERT_OK_AND_ASSIGN(const auto data, load("{'prompt':'pq','completion':'ab'}"));
  const Example example = rows_of(*data)[0].examples[0];
  EXPECT_THAT(example.ids, ElementsAre(kTinyBos, 'p', 256, 'b', kTinyEos));
  EXPECT_THAT(example.labels, ElementsAre(kNoLabel, kNoLabel, 256, 'b', kTinyEos));
}

TEST_F(InstructionDatasetTest, OptionsChooseWhatIsLabelled) {
  const std::string turns = "{'messages':[{U:'q'},{A:'a'},{U:'r'},{A:'b'}]}";
  options_.text.labels_last_reply = true;
  EXPECT_EQ(example_of(turns), "^qa$^rb$|______b$");
  options_.text = {.labels_all_messages = true};
  EXPECT_EQ(example_of(turns), "^qa$^rb$|^qa$^rb$");
  EXPECT_EQ(example_of("{'prompt':'q','completion':'a'}"), "^qa$|__a$");
  options_.text = {.default_system = "s", .eos_token = "z", .labels_prompts = true};
  EXPECT_EQ(example_of("{'prompt':'q','completion':'a'}"), "^s\n\nqaz|^s\n\nqaz");
  EXPECT_EQ(example_of("{'input_ids':[97,98,99],'completion_mask':[0,0,1]}"), "abc|abc");
  options_.text = {.names_text_field = true};
  EXPECT_EQ(example_of("{'instruction':'q','output':'a','text':'t'}"), "^t$|^t$");
}

TEST_F(InstructionDatasetTest, NamesEachFieldThatIsNotReadOnce) {
  const std::string row = "{'id':1,'tools':[{}],'messages':[{U:'q','name':'n'},{A:'a'}]}\n";
  EXPECT_THAT((*load(row + row))->report(),
              ::testing::EndsWith(R"(; not read: "id", "messages.name", "tools".)"));
}

TEST_F(InstructionDatasetTest, ShowsItsFirstExampleAsHarmlessText) {
  ASSERT_OK_AND_ASSIGN(const auto data, load(R"({'prompt':'q\u001b\u009b\n','completion':'a'})"));
  EXPECT_EQ(data->text_facts().first_example,
            "  context    \"<s>q\\u001b\\u009b\\n\"\n  learned  + \"a<|endoftext|>\"\n");
}

TEST_F(InstructionDatasetTest, ThreadsChangeNeitherTheRowsNorTheError) {
  std::string text;
  for (int index = 0; index < 3000; ++index) {
    absl::StrAppend(&text, "{'src':'", index, std::string(500, 'q'), "','tgt':'a", index, "'}\n");
  }
  const uint64_t alone = (*load(text))->fingerprint();
  options_.threads = 4;
  EXPECT_EQ((*load(text))->fingerprint(), alone);
  EXPECT_THAT(refusal_message(load(text + "{'src':'q'}\n" + text + "{'tgt':'a'}\nnot JSON")),
              has_all(":3001: "));
}

TEST_F(InstructionDatasetTest, Version1TokenizesEachReplyAloneAndReadsNoNewField) {
  options_.text.rules = 1;
  tokenizer_ = tiny_tokenizer({{"q", "a"}});
  EXPECT_EQ(example_of("{'system':'s','messages':[{U:'q'},{A:'a','weight':0},{U:'r'}]}"),
            "^qa$|__a$");
  options_.chat_template = "chatml";
  add_special_token(tokenizer_, "<|im_start|>");
  add_special_token(tokenizer_, "<|im_end|>");
  EXPECT_EQ(
      example_of("{'src':['0','1'],'tgt':['10','b']}"),
      "^[502]user\n0[503]\n[502]assistant\n10[503]\n[502]user\n1[503]\n[502]assistant\nb[503]|" +
          std::string(21, '_') + "10[503]" + std::string(21, '_') + "b[503]");
}

TEST_F(InstructionDatasetTest, RepliesWithinAPromptAndEmptyRepliesHaveNoLabel) {
  EXPECT_EQ(example_of("{'prompt':[{U:'q'},{A:'a'},{U:'r'}],'completion':[{A:'b'}]}"),
            "^qa$^rb$|______b$");
  EXPECT_EQ(example_of("{'src':['q','r','s'],'tgt':['','b','']}"), "^q$^rb$|_____b$");
}

TEST_F(InstructionDatasetTest, UnderATemplateRepliesEndInItsMarker) {
  options_.chat_template = "chatml";
  add_special_token(tokenizer_, "<|im_start|>");
  add_special_token(tokenizer_, "<|im_end|>");
  EXPECT_EQ(
      example_of("{'src':['0','1'],'tgt':['10','b']}"),
      "^[502]user\n0[503]\n[502]assistant\n10[503]\n[502]user\n1[503]\n[502]assistant\nb[503]\n|" +
          std::string(21, '_') + "10[503]\n" + std::string(20, '_') + "b[503]\n");
}

TEST_F(InstructionDatasetTest, WhereTheTemplateGoesOnInPlainTextTheLabelIsEos) {
  options_.chat_template = "chatml";
  EXPECT_THAT(example_of("{'src':['q','r'],'tgt':['a','b']}"),
              has_all("assistant\na<|im_end|>\n", "assistant\nb$|_", "_a$_", "_b$"));
}

TEST_F(InstructionDatasetTest, ChatGlm2NumbersItsRoundsAndLabelsEachReply) {
  options_.chat_template = "chatglm2";
  EXPECT_THAT(example_of("{'src':['q','r'],'tgt':['a','b']}"),
              has_all("[Round 1]\n\n", "a\n\n[Round 2]\n\n", "b$|_", "_a$_", "_b$"));
}

TEST_F(InstructionDatasetTest, CutsThePromptsFrontAndThenTheTail) {
  options_.row_length = 6;
  options_.prompt_limit = 3;
  EXPECT_EQ(example_of("{'src':'pqrs','tgt':'a'}"), "^pqrsa$|_____a$");
  EXPECT_EQ(example_of("{'src':'pqrs','tgt':'ab'}"), "pqrsab$|____ab$");
  EXPECT_EQ(example_of("{'src':'pqrs','tgt':'abcdef'}"), "qrsabcd|___abcd");
  EXPECT_THAT((*load("{'src':'pqrs','tgt':'abcdef'}"))->report(),
              has_all("1 example cut to fit, by 2 prompt tokens and 3 reply tokens"));
}

// TRL 3339 and 5662: with every label cut off, the loss was NaN.
TEST_F(InstructionDatasetTest, APromptLongerThanTheRowLeavesALabel) {
  options_.row_length = 32;
  for (const int64_t limit : {32, 100}) {
    options_.prompt_limit = limit;
    EXPECT_EQ(example_of("{'src':'" + std::string(40, 'q') + "','tgt':'abc'}"),
              std::string(32, 'q') + "a|" + std::string(32, '_') + "a");
  }
}

TEST_F(InstructionDatasetTest, DropsAndCountsExamplesWithoutALabel) {
  const std::string unlabelled =
      "{'input_ids':[1,2],'labels':[1,-100]}\n{'messages':[{U:'q'}]}\n{'src':'q','tgt':' '}\n";
  ASSERT_OK_AND_ASSIGN(const auto data, load("{'src':'q','tgt':'a'}\n" + unlabelled));
  EXPECT_THAT(data->report(), has_all("1 example in 1 row", "3 examples dropped", "lines 2, 3, 4"));
  EXPECT_THAT(refusal_message(load(unlabelled)), has_all("no label in its 3 examples"));
  EXPECT_THAT(refusal_message(load("")), has_all("no rows"));
}

TEST_F(InstructionDatasetTest, PackingAsRowsComeEqualsPackingThemAll) {
  std::string text;
  std::vector<int64_t> lengths;
  for (int index = 0; index < 1234; ++index) {
    const std::vector<int> ids(2 + index * 37 % 200, index % 512);
    absl::StrAppend(&text, Json{{"input_ids", ids}, {"labels", ids}}.dump(), "\n");
    lengths.push_back(std::ssize(ids) - 1);
  }
  for (const Packing packing : {Packing::kNone, Packing::kInOrder, Packing::kGreedy}) {
    options_.packing = packing;
    ASSERT_OK_AND_ASSIGN(const auto data, load(text));
    const std::vector<Row> rows = rows_of(*data);
    const auto expected = pack(lengths, options_.row_length, packing);
    ASSERT_EQ(rows.size(), expected.size());
    for (size_t row = 0; row < rows.size(); ++row) {
      ASSERT_EQ(rows[row].examples.size(), expected[row].size());
      for (size_t item = 0; item < expected[row].size(); ++item) {
        const size_t index = expected[row][item];
        ASSERT_EQ(rows[row].examples[item].ids, TokenIds(lengths[index] + 1, index % 512));
      }
    }
  }
}

TEST_F(InstructionDatasetTest, TheFingerprintIsOfTheRowsAndTheirOrder) {
  const std::string first = "{'src':'q','tgt':'a'}";
  const std::string second = "{'src':'r','tgt':'b'}";
  const uint64_t plain = (*load(first + "\n" + second))->fingerprint();
  EXPECT_EQ((*load("[{'prompt':'q','completion':'a'},\r\n" + second + "]"))->fingerprint(), plain);
  EXPECT_NE((*load(second + "\n" + first))->fingerprint(), plain);
  options_.packing = Packing::kInOrder;
  EXPECT_NE((*load(first + "\n" + second))->fingerprint(), plain);
}

TEST_F(InstructionDatasetTest, RefusesBadRows) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{'input_ids':[1,2]}", "labels is missing"},
      {"{'input_ids':[1,2],'labels':[2]}", "input_ids has length 2"},
      {"{'input_ids':[1,-100],'labels':[1,2]}", "input_ids[1] is -100"},
      {"{'input_ids':[1,2],'labels':[-1,2]}", "labels[0] is -1"},
      {"{'src':['q','r'],'tgt':'a'}", "one reply for each turn"},
      {"{'src':'q','tgt':[],'response':['a','b']}", "DPO row"},
      {"{'src':'','tgt':'a'}", "which is empty"},
      {"{'src':'q'}", "tgt is missing"},
      {"{'prompt':'q','answer':'a'}", "completion is missing"},
      {"{'prompt':' ','completion':'a'}", "which is empty"},
      {"{'messages':'q'}", "not a list"},
      {"{'input_ids':[1,2],'attention_mask':[1]}", "not 2 zeros and ones"},
      {"{'instruction':'q'}", "output is missing"},
      {"{'instruction':'q','output':'a','history':[['r']]}", "history"},
      {"{'conversations':[{'from':'bot','value':'a'}]}", "not a known speaker"},
      {"{'messages':[{U:[{'type':'image'}]}]}", "not text"},
      {"{'messages':[{U:'q'},{A:'a','weight':0.5}]}", "neither 0 nor 1"},
      {"{'messages':[{U:'q'},{A:'a','tool_calls':[{'name':'f'}]}]}", "only a Jinja template"},
      {"{'body':'q'}", "not an SFT row"}};
  for (const auto& [row, expected] : cases) {
    EXPECT_THAT(refusal_message(load("\n" + row)), has_all("rows.jsonl:2: ", expected, "\n  "));
  }
  options_.vocabulary_size = 501;
  EXPECT_THAT(refusal_message(load("{'src':'q','tgt':'a'}")), has_all(":1: ", "has token 501"));
}

TEST_F(InstructionDatasetTest, ShowsProgressOnceASecond) {
  std::vector<std::string> lines;
  options_.show_progress = [&](const std::string& line) { lines.push_back(line); };
  options_.find_tokenizer = [find = options_.find_tokenizer] {
    std::this_thread::sleep_for(std::chrono::milliseconds(1100));
    return find();
  };
  ASSERT_OK(load("{'src':'q','tgt':'a'}\n{'src':'q','tgt':'a'}\n{'src':'q','tgt':'a'}"));
  EXPECT_THAT(lines, ElementsAre(has_all("rows.jsonl: read 3 examples, 100%")));
}

TEST_F(InstructionDatasetTest, SaysWhatToDoWhenTheDiskTakesNoMore) {
  const auto file = write_rows("rows.jsonl", "{'input_ids':[1,2,3],'labels':[1,2,3]}");
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight = {.rlim_cur = 16, .rlim_max = usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  const absl::Status status = load_instruction_dataset(file, options_).status();
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  EXPECT_EQ(exit_status(status), 1);
  EXPECT_THAT(status.ToString(), has_all("temporary file cannot be written", "TMPDIR"));
}

}  // namespace
}  // namespace lockstep::testing

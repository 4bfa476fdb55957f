#include "runtime/io/json.h"

#include "runtime/io/records.h"
#include "runtime/io/text_stream.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

std::string document_refusal(const std::string& text) {
  return refusal_message(parse_json_document(text, "job.json"));
}

// Each record as "line object".
absl::StatusOr<std::vector<std::string>> records_of(const std::string& text) {
  const ScratchFolder folder;
  std::vector<std::string> records;
  RETURN_IF_ERROR(for_each_record(folder.write("rows", text), [&](const Record& record) {
    records.push_back(absl::StrCat(record.line, " ", record.object.dump()));
    return absl::OkStatus();
  }));
  return records;
}

TEST(JsonDocumentTest, KnowsTheLineOfEachTopLevelKey) {
  const std::string text = "{\"z\": \"}\\\",:\",\n \"b\": {\n\"a\": [1, {}]},\n\n\"\\u0061\": 2}";
  ASSERT_OK_AND_ASSIGN(const JsonDocument document, parse_json_document(text, "job.json"));
  EXPECT_EQ(document.place("z"), "job.json:1");
  EXPECT_EQ(document.place("b"), "job.json:2");
  EXPECT_EQ(document.place("a"), "job.json:5");
  EXPECT_EQ(document.place("absent"), "job.json");
  EXPECT_EQ(document.object.begin().key(), "z");
}

TEST(JsonDocumentTest, RefusesBadSyntaxWithItsLine) {
  EXPECT_THAT(document_refusal("{\n\"a\": 1,\n\"b\": True\n}"), has_all("job.json:3", "True"));
  EXPECT_THAT(document_refusal("{\n\"a\": 1e999}"), has_all("job.json:2", "overflow"));
  EXPECT_THAT(document_refusal("{\n\"a\": 1\n\n"), has_all("job.json:2", "end of input"));
  EXPECT_THAT(document_refusal(std::string("{}\0x", 4)), has_all("zero byte"));
}

TEST(JsonDocumentTest, RefusesAnythingButOnePlainObject) {
  EXPECT_THAT(document_refusal(" \n"), has_all("job.json", "empty"));
  EXPECT_THAT(document_refusal("[1]"), has_all("[1]", "not a JSON object"));
  EXPECT_THAT(document_refusal("{\"a\":" + std::string(1'000'000, '[')), has_all("nested"));
  EXPECT_THAT(document_refusal("{\"a\": 1,\n\"a\": 2}"), has_all(":2", "\"a\"", "twice", "line 1"));
}

TEST(ExcerptTest, IsShortAndSafeToPrint) {
  EXPECT_EQ(excerpt("a\n\x1b"), R"("a\n\u001b")");
  EXPECT_EQ(excerpt("\xff"), "\"\xef\xbf\xbd\"");
  EXPECT_EQ(excerpt(std::string(78, 'x') + "你好"), "\"" + std::string(78, 'x') + "...");
}

TEST(RecordsTest, ReadsLinesWithAnyEndings) {
  for (const char* text :
       {"{\"a\":1}\n\n{\"a\":2}", "\xef\xbb\xbf{\"a\":1}\r\n \t\r\n{\"a\":2}\r\n\r\n",
        "{\"a\":1}\r\r{\"a\":2}\r", "{\"a\":1}\r\r\n\r\r\n\xef\xbb\xbf{\"a\":2}"}) {
    ASSERT_OK_AND_ASSIGN(const auto records, records_of(text));
    EXPECT_THAT(records, ElementsAre("1 {\"a\":1}", "3 {\"a\":2}"));
  }
}

TEST(RecordsTest, ReadsAnArray) {
  ASSERT_OK_AND_ASSIGN(const auto records, records_of("\n[\n{\"a\":\n\"],\"},\n{\"a\":[2]}\n]\n"));
  EXPECT_THAT(records, ElementsAre("3 {\"a\":\"],\"}", "5 {\"a\":[2]}"));
  EXPECT_THAT(*records_of("[ ]"), ElementsAre());
}

TEST(RecordsTest, ReadsWhatPythonWritesForANumberThatIsNotFiniteAsNull) {
  const std::string row = R"({"a":NaN,"b":[Infinity,-Infinity],"c":"\"NaN\\","d":NaN})";
  for (const std::string& text : {row, "[" + row + "]"}) {
    ASSERT_OK_AND_ASSIGN(const auto records, records_of(text));
    EXPECT_THAT(records, ElementsAre(R"(1 {"a":null,"b":[null,null],"c":"\"NaN\\","d":null})"));
  }
  EXPECT_THAT(refusal_message(records_of("{}\n{\"a\":NaNa}")), has_all("rows:2", "not valid JSON"));
}

TEST(RecordsTest, NamesTheRecordAtFault) {
  EXPECT_THAT(refusal_message(records_of("{}\n{\"a\":\n{}")), has_all("rows:2", "each line"));
  EXPECT_THAT(refusal_message(records_of("{}\n7")), has_all("rows:2", "7 is not a JSON object"));
  EXPECT_THAT(refusal_message(records_of("[{}, 7]")), has_all("rows:1: record 2"));
  EXPECT_THAT(refusal_message(records_of("{}\n{\"a\":1,\"a\":2}")), has_all("rows:2", "twice"));
}

TEST(RecordsTest, RefusesABrokenArrayWithItsLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[{},\n{}", "closing bracket"},           {"[{},\n]", "comma too many"},
      {"[{}\n{}]", "comma is missing"},          {"[{}]\n[{}]", "text follows"},
      {"[{},\n{\"a\":\"b}\n]", "closing quote"}, {"[{\n\"a\":}]", "not valid JSON"}};
  for (const auto& [text, expected] : cases) {
    EXPECT_THAT(refusal_message(records_of(text)), has_all("rows:2", expected));
  }
}

TEST(RecordsTest, RecordsAndLineEndsMayStraddlePieces) {
  const std::string record = R"({"a":"\\\"]é😀"})";
  for (const bool is_array : {false, true}) {
    // Each line has an odd size, so every byte of it falls on some boundary.
    std::string line = record + (is_array ? "," : "");
    line += line.size() % 2 == 0 ? " \r\n" : "\r\n";
    std::string text = is_array ? "[" : "";
    constexpr int kLines = 70'000;
    for (int count = 0; count < kLines; ++count) {
      text += line;
    }
    ASSERT_OK_AND_ASSIGN(const auto records, records_of(text + (is_array ? "{}]" : "{}")));
    ASSERT_EQ(records.size(), kLines + 1);
    for (int index = 0; index < kLines; ++index) {
      ASSERT_EQ(records[index], absl::StrCat(index + 1, " ", record));
    }
  }
}

TEST(RecordsTest, VisitsARecordBeforeItReadsTheRest) {
  const ScratchFolder folder;
  for (const std::string start : {"{}\n", "[{},{},"}) {
    const auto file = folder.write("rows", start + std::string(1 << 20, ' ') + "\xff");
    const absl::Status status = for_each_record(file, [](const Record& record) {
      EXPECT_LT(record.share_read, 0.1);
      return absl::CancelledError();
    });
    EXPECT_EQ(status, absl::CancelledError());
  }
}

TEST(RecordsTest, RefusesRowsBeyondTheLimits) {
  std::string wide = "{\"a\":0";
  for (int key = 0; key < 10'000; ++key) {
    absl::StrAppend(&wide, ",\"", key, "\":0");
  }
  for (const std::string start : {"\n", "[\n"}) {
    EXPECT_THAT(refusal_message(records_of(start + wide + "}")), has_all("rows:2", "10000 keys"));
    EXPECT_THAT(refusal_message(records_of(start + "{\"a\":" + std::string(100'000, '['))),
                has_all("rows:2", "100 levels"));
    EXPECT_THAT(refusal_message(records_of(start + "{\"" + std::string(kLongestRowBytes, 'a'))),
                has_all("rows:2", "64 MiB"));
  }
}

}  // namespace
}  // namespace lockstep::testing

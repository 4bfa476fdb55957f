#include "runtime/io/json.h"

#include "runtime/io/records.h"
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

TEST(RecordsTest, NamesTheRecordAtFault) {
  EXPECT_THAT(refusal_message(records_of("{}\n{\"a\":\n{}")), has_all("rows:2", "each line"));
  EXPECT_THAT(refusal_message(records_of("{}\n7")), has_all("rows:2", "7 is not a JSON object"));
  EXPECT_THAT(refusal_message(records_of("[{}, 7]")), has_all("rows:1: record 2"));
  EXPECT_THAT(refusal_message(records_of("{}\n{\"a\":1,\"a\":2}")), has_all("rows:2", "twice"));
}

}  // namespace
}  // namespace lockstep::testing

#include "runtime/data/row_files.h"

#include <string>
#include <vector>

#include "runtime/io/file.h"
#include "test/runtime/data/stored_rows.h"

namespace lockstep::testing {
namespace {

using namespace std::string_literals;

class RowFilesTest : public ::testing::Test {
 protected:
  absl::StatusOr<std::string> read(const std::string& name) {
    return rows_of(source_of_file(folder_ / name));
  }

  absl::StatusOr<std::string> read_csv(const std::string& text) {
    folder_.write("rows.csv", text);
    return read("rows.csv");
  }

  std::vector<Record> records_of(const std::string& name) {
    std::vector<Record> records;
    const absl::Status status =
        for_each_row(source_of_file(folder_ / name), [&](const Record& row) {
          records.push_back(row);
          return absl::OkStatus();
        });
    EXPECT_EQ(status, absl::OkStatus());
    return records;
  }

  ScratchFolder folder_;
};

TEST_F(RowFilesTest, ParquetAndArrowGiveTheRowsThatWereSaved) {
  run_python(folder_, R"(
rows = [{"messages": [{"role": "user", "content": "é\n"},
                      {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"a": 1}}]}]},
        {"messages": [], "ids": [1, None, 2**40], "score": float("nan")}, {"score": 0.5}]
table = pa.Table.from_struct_array(pa.array(rows))
pq.write_table(table, "rows.parquet", row_group_size=2)
pq.write_table(table, "parquet.gzip", compression="gzip")
for name, new in ("stream.arrow", pa.ipc.new_stream), ("file.feather", pa.ipc.new_file):
    with new(name, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
)");
  for (const char* name : {"rows.parquet", "parquet.gzip", "stream.arrow", "file.feather"}) {
    std::vector<SortedJson> rows;
    for (const Record& record : records_of(name)) {
      rows.push_back(SortedJson::parse(record.object.dump()));
      EXPECT_EQ(record.place, absl::StrCat((folder_ / name).string(), ": row ", rows.size()));
    }
    EXPECT_EQ(SortedJson(rows), SortedJson::parse(R"([
        {"messages": [{"role": "user", "content": "é\n"},
                      {"role": "assistant", "tool_calls": [{"name": "f", "arguments": {"a": 1}}]}]},
        {"messages": [], "ids": [1, null, 1099511627776]}, {"score": 0.5}])"));
  }
}

TEST_F(RowFilesTest, NoTypeOfColumnRefusesATable) {
  run_python(folder_, R"(
import decimal
pq.write_table(pa.table({
    "large": pa.array(["a"], pa.large_string()), "coded": pa.array(["b"]).dictionary_encode(),
    "bytes": [b"c"], "image": [b"\xff\xd8"], "exact": [decimal.Decimal("1.5")],
    "when": pa.array([1], pa.timestamp("ns", "Mars/Olympus")), "day": pa.array([1], pa.date32()),
    "map": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8())), "none": [None],
    "fixed": pa.array([[1, 2]], pa.list_(pa.int16(), 2)),
    "json": pa.array(['{"x": [1]}'], pa.json_())}), "rows.parquet")
)");
  EXPECT_EQ(shown(read("rows.parquet")),
            "{'large':'a','coded':'b','bytes':'c','image':{'bytes':2},'exact':1.5,"
            "'when':'1970-01-01 00:00:00.000000001','day':'1970-01-02','map':{'k':1},"
            "'fixed':[1,2],'json':{'x':[1]}}");
}

TEST_F(RowFilesTest, ReadsATableOfManyBatchesInOrder) {
  run_python(folder_, R"(
table = pa.table({"ids": [[n] * (n % 3) for n in range(1000)]})
with pa.ipc.new_stream("rows.arrow", table.schema) as writer:
    writer.write_table(table, max_chunksize=300)
)");
  const std::vector<Record> records = records_of("rows.arrow");
  ASSERT_EQ(records.size(), 1000);
  for (int number = 0; number < 1000; ++number) {
    ASSERT_EQ(records[number].object["ids"], Json(std::vector(number % 3, number)));
    ASSERT_EQ(records[number].line, number + 1);
  }
  EXPECT_EQ(shown(rows_of(source_of_file(folder_ / "rows.arrow"), 2)), "{'ids':[]} {'ids':[1]}");
}

TEST_F(RowFilesTest, RefusesATableThatIsCutShort) {
  run_python(folder_, R"(
table = pa.table({"text": ["a", "b"]})
pq.write_table(table, "rows.parquet")
with pa.ipc.new_stream("rows.arrow", table.schema) as writer:
    writer.write_table(table)
)");
  for (const char* name : {"rows.parquet", "rows.arrow"}) {
    const std::string bytes = *read_file(folder_ / name);
    for (const size_t size : {bytes.size() - 8, size_t{0}}) {
      folder_.write(name, bytes.substr(0, size));
      EXPECT_THAT(refusal_message(read(name)), has_all(name, "cut short or damaged"));
    }
  }
}

TEST_F(RowFilesTest, NamesWhatAFileIsInstead) {
  folder_.write("a.parquet", "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_THAT(refusal_message(read("a.parquet")), has_all("a.parquet", "git lfs pull"));
  folder_.write("a.xlsx", "PK\x03\x04");
  EXPECT_THAT(refusal_message(read("a.xlsx")), has_all("workbook", "CSV"));
  EXPECT_THAT(refusal_message(read("absent.parquet")), has_all("absent.parquet", "No such file"));
}

TEST_F(RowFilesTest, ALineOfPlainTextIsARowUnlessTheFileIsJson) {
  folder_.write("a.TXT", " One \r\n\r\n[two]");
  EXPECT_EQ(shown(read("a.TXT")), "{'text':' One'} {'text':'[two]'}");
  folder_.write("b.txt", "{\"a\": 1}\n");
  EXPECT_EQ(shown(read("b.txt")), "{'a':1}");
}

TEST_F(RowFilesTest, CsvIsTheSameHoweverItWasSaved) {
  std::string wide = "\xff\xfe";
  for (const char byte : "prompt\tcompletion\r\n\"a,\r\nb\"\t 007\r\nNA\t\r\n"s) {
    wide += {byte, '\0'};
  }
  for (const std::string& text : {
           "prompt,completion\n\"a,\nb\", 007\nNA,\n"s,
           "\xef\xbb\xbfprompt,completion\r\n\"a,\r\nb\", 007\r\nNA,"s,
           "prompt,completion\r\"a,\rb\", 007\rNA,\r"s,
           "\n\"Prompt\";COMPLETION ;\n\"a,\nb\";\" 007\";\n  \nNA;;\n;;\n"s,
           "sep=|\nprompt|completion\n\"a,\nb\"| 007\nNA|\n"s,
           "prompt, completion\n\"a,\nb\",  007\nNA, \"\"\n"s,
           wide,
       }) {
    EXPECT_EQ(shown(read_csv(text)),
              R"({'prompt':'a,\nb','completion':' 007'} {'prompt':'NA','completion':''})")
        << text;
  }
}

TEST_F(RowFilesTest, CsvCellsAreListsOnlyWhereAFormHasLists) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"input_ids\tlabels\tnote\n[1, 2]\tgood\t[3]",
       "{'input_ids':[1,2],'labels':'good','note':'[3]'}"},
      {"prompt\tchosen\trejected\n[{'role': 'user', 'content': 'a'}]\t[1]\t{\"value\": 1} or so",
       R"({'prompt':[{'role':'user','content':'a'}],'chosen':'[1]',)"
       R"('rejected':'{\'value\': 1} or so'})"},
      {"src\ttgt\n[\"a\"]\t[\"b\"]\nc\t[\"d\"]",
       R"({'src':['a'],'tgt':['b']} {'src':'c','tgt':'[\'d\']'})"},
      {"input_ids\tsrc\tchosen\n[ 1 -100]\t['a b' 'c']\t"
       "\"[{'from': 'a', 'value': '} {'}\n {'from': 'b', 'value': ''}]\"",
       "{'input_ids':[1,-100],'src':['a b','c'],"
       "'chosen':[{'from':'a','value':'} {'},{'from':'b','value':''}]}"},
      {",text,system,messages\n0,a,,", "{'column 1':'0','text':'a'}"}};
  for (const auto& [text, rows] : cases) {
    EXPECT_EQ(shown(read_csv(text)), rows);
  }
}

TEST_F(RowFilesTest, CsvRowsMayStraddlePieces) {
  const std::string cell = std::string(300'000, 'x') + "\n\"";
  // A row has an odd size, so each of its bytes falls on some boundary.
  constexpr int kRows = 70'000;
  std::string text = "text\r\n\"" + cell + "\"\"\r\n";
  for (int count = 0; count < kRows; ++count) {
    text += "\"é\r\n\"\"a\"\r\n";
  }
  folder_.write("rows.csv", text);
  const std::vector<Record> records = records_of("rows.csv");
  ASSERT_EQ(records.size(), kRows + 1);
  EXPECT_TRUE(records[0].object["text"] == cell);
  for (int index = 1; index <= kRows; ++index) {
    ASSERT_EQ(records[index].object["text"], "é\n\"a");
    ASSERT_EQ(records[index].line, 2 + (2 * index));
  }
}

TEST_F(RowFilesTest, RefusesCsvThatCouldBeMisreadWithItsLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"a,b\n1,2\n3,\"4\n5,6\n", "must end with one"},
      {"a,b\n1,2\n3,\"Hi\" she said\n", "doubled"},
      {"a,b\n1,2\n3,4,5\n", "has 3 cells"},
      {"a,b\n1,2\n3\n", "has 1 cells"},
      {"Report,\n,\na,b\n", "has no name"},
      {"\n\na,a\n", "two columns"},
      {"a\nb\ncaf\xe9\n", "UTF-8"},
      {"input_ids\n[1]\n[1 2 ... 9]\n", "json.dumps"},
      {"chosen\na\n[{'role': 'user'\n", "json.dumps"}};
  for (const auto& [text, expected] : cases) {
    EXPECT_THAT(refusal_message(read_csv(text)), has_all("rows.csv:3", expected));
  }
}

TEST_F(RowFilesTest, RefusesCsvBeyondTheLimits) {
  EXPECT_THAT(refusal_message(read_csv("a\n" + std::string(2 << 20, '\n'))),
              has_all("1048576 empty rows"));
  EXPECT_THAT(refusal_message(read_csv("a\n" + std::string(65 << 20, 'x'))),
              has_all("rows.csv:2", "64 MiB"));
}

}  // namespace
}  // namespace lockstep::testing

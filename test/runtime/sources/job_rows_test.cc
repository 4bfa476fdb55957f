#include "runtime/sources/job_rows.h"

#include <set>
#include <string>

#include "absl/strings/str_split.h"

#include "test/runtime/data/stored_rows.h"

namespace lockstep::testing {
namespace {

constexpr DataPart kTrain = DataPart::kTrain;
constexpr DataPart kEvaluation = DataPart::kEvaluation;

class JobRowsTest : public ::testing::Test {
 protected:
  absl::StatusOr<std::string> read(const std::string& keys, DataPart part = kTrain) {
    return rows_of(source_of_job(folder_, keys, part));
  }

  // Rows {"n": first} and on.
  void write_numbers(const std::string& name, int first, int count = 1) {
    std::string text;
    for (int number = first; number < first + count; ++number) {
      absl::StrAppend(&text, "{\"n\":", number, "}\n");
    }
    folder_.write(name, text);
  }

  // As the data set "d" of LLaMA-Factory.
  absl::StatusOr<std::string> read_entry(const std::string& entry, const std::string& rows,
                                         const std::string& keys = "") {
    folder_.write("data/dataset_info.json",
                  absl::StrCat("{\n\"d\": {\"file_name\": \"d.json\"", entry, "}}"));
    folder_.write("data/d.json", rows);
    return read(R"("dataset": "d")" + keys);
  }

  ScratchFolder folder_;
};

std::multiset<std::string> words_of(const absl::StatusOr<std::string>& rows) {
  return absl::StrSplit(shown(rows), ' ');
}

TEST_F(JobRowsTest, PaddleNlpsFolderHasAFileForEachPart) {
  write_numbers("set/train.json", 1);
  write_numbers("set/train_old.json", 9);
  write_numbers("set/dev.jsonl", 2);
  write_numbers("other.json", 3);
  const std::string keys = R"("dataset_name_or_path": "set")";
  EXPECT_EQ(shown(read(keys)), "{'n':1}");
  EXPECT_EQ(shown(read(keys, kEvaluation)), "{'n':2}");
  EXPECT_EQ(shown(read(keys + R"(, "dev_dataset_path": "other.json")", kEvaluation)), "{'n':3}");
  EXPECT_THAT(refusal_message(read(keys, DataPart::kTest)), has_all("test", "test_dataset_path"));
}

TEST_F(JobRowsTest, TheNamesInAFolderTellItsSplits) {
  for (const auto& [folder, train, test] :
       {std::tuple{"a", "data/train-00000-of-00001.jsonl", "data/test-00000-of-00001.jsonl"},
        {"b", "train/test.jsonl", "validation/train.jsonl"},
        {"c", "my_train.json", "dev-1.json"}}) {
    write_numbers(absl::StrCat(folder, "/", train), 1);
    write_numbers(absl::StrCat(folder, "/", test), 2);
    write_numbers(absl::StrCat(folder, "/.cache/train.json"), 3);
    const std::string keys = absl::StrCat(R"("dataset_name": ")", folder, "\"");
    EXPECT_EQ(shown(read(keys)), "{'n':1}");
    EXPECT_EQ(shown(read(keys, kEvaluation)), "{'n':2}");
  }
  EXPECT_EQ(shown(read(R"("dataset_name": "a", "dataset_train_split": "test")")), "{'n':2}");
  EXPECT_THAT(refusal_message(read(R"("dataset_name": "a", "dataset_train_split": "x")")),
              has_all("no split \"x\"", R"("test", "train")"));
}

TEST_F(JobRowsTest, AFolderWithoutSplitsIsAllForTraining) {
  write_numbers("set/b.jsonl", 2);
  write_numbers("set/a.jsonl", 1);
  const std::string keys = R"("dataset_name": "set")";
  EXPECT_EQ(shown(read(keys)), "{'n':1} {'n':2}");
  EXPECT_THAT(refusal_message(read(keys, kEvaluation)), has_all("no split", "val_size"));
  folder_.write("set/a.csv", "n\n1\n");
  EXPECT_THAT(refusal_message(read(keys)), has_all("two formats", "a.csv", "a.jsonl"));
}

TEST_F(JobRowsTest, ACardChoosesTheFiles) {
  write_numbers("set/x/one.jsonl", 1);
  write_numbers("set/y/deep/two.jsonl", 2);
  folder_.write("set/README.md", R"(---
license: mit
configs:
- config_name: first
  data_files: x/*.jsonl
- config_name: second
  data_files:
  - split: train_prefs
    path: y/**/*
---
# A data set
)");
  const std::string keys = R"("dataset_name": "set")";
  EXPECT_EQ(shown(read(keys + R"(, "dataset_config": "first")")), "{'n':1}");
  EXPECT_EQ(
      shown(read(keys + R"(, "dataset_config": "second", "dataset_train_split": "train_prefs")")),
      "{'n':2}");
  EXPECT_THAT(refusal_message(read(keys)), has_all("dataset_config", R"("first", "second")"));
}

TEST_F(JobRowsTest, AFolderSavedByDatasetsIsReadWithoutItsCaches) {
  run_python(folder_, R"(
import json, os
for split, shards in ("train", [1, 2]), ("test", [3]):
    os.makedirs(f"set/{split}")
    names = [f"data-0000{n}.arrow" for n in shards]
    for name, n in zip([*names, "cache-1.arrow"], [*shards, 9]):
        with pa.ipc.new_stream(f"set/{split}/{name}", pa.schema({"n": pa.int64()})) as writer:
            writer.write_table(pa.table({"n": [n]}))
    json.dump({"_data_files": [{"filename": n} for n in names]}, open(f"set/{split}/state.json", "w"))
    json.dump({}, open(f"set/{split}/dataset_info.json", "w"))
json.dump({"splits": ["train", "test"]}, open("set/dataset_dict.json", "w"))
)");
  EXPECT_EQ(shown(read(R"("dataset_name": "set")")), "{'n':1} {'n':2}");
  EXPECT_EQ(shown(read(R"("dataset_name_or_path": "set")", kEvaluation)), "{'n':3}");
  EXPECT_EQ(shown(read(R"("train_dataset_path": "set/test")")), "{'n':3}");
  std::filesystem::remove(folder_ / "set/train/data-00002.arrow");
  EXPECT_THAT(refusal_message(read(R"("dataset_name": "set")")), has_all("data-00002.arrow"));
}

TEST_F(JobRowsTest, RefusesKeysThatDisagreeOrLeadNowhere) {
  write_numbers("a.jsonl", 1);
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("dataset_name": "a.jsonl", "train_dataset_path": "a.jsonl")", "Remove one"},
      {R"("dataset_name": "a.jsonl", "val_size": 1, "dev_dataset_path": "a.jsonl")", "Remove one"},
      {R"("dataset_name": "a.jsonl", "dataset_train_split": "x")", "is one file"},
      {R"("dataset_name": "a.jsonl", "dataset_config": "x")", "no configurations"},
      {R"("dataset_name": "a.jsonl", "val_size": 0.5)", "nothing to train on"},
      {R"("dataset_name": "absent.parquet")", "does not exist"},
      {R"("dataset": "d")", "dataset_dir"}};
  for (const auto& [keys, expected] : cases) {
    EXPECT_THAT(refusal_message(read(keys)), has_all(".job.json", expected));
  }
}

TEST_F(JobRowsTest, ValSizeSharesOutTheRowsThatMaxSamplesLeaves) {
  write_numbers("a.jsonl", 0, 100);
  const std::string keys = R"("dataset_name": "a.jsonl", "max_samples": 25)";
  const std::multiset<std::string> all = words_of(read(keys));
  EXPECT_EQ(all.size(), 25);
  EXPECT_TRUE(all.contains("{'n':24}"));
  std::set<std::multiset<std::string>> draws;
  for (const char* more : {R"(, "val_size": 0.1)", R"(, "val_size": 3, "seed": 1)"}) {
    const std::multiset<std::string> held = words_of(read(keys + more, kEvaluation));
    EXPECT_EQ(held.size(), 3);
    std::multiset<std::string> both = words_of(read(keys + more));
    both.insert(held.begin(), held.end());
    EXPECT_EQ(both, all);
    draws.insert(held);
  }
  EXPECT_EQ(draws.size(), 2);
}

TEST_F(JobRowsTest, WhateverChangesTheRowsChangesTheirDescription) {
  write_numbers("data/a.json", 0, 9);
  folder_.write("data/dataset_info.json", R"({"a": {"file_name": "a.json"},
      "b": {"file_name": "a.json", "columns": {"prompt": "n"}},
      "c": {"file_name": "a.json", "num_samples": 2}})");
  std::set<std::string> descriptions;
  for (const auto& [keys, part] : {std::pair{R"("dataset": "a")", kTrain},
                                   {R"("dataset": "b")", kTrain},
                                   {R"("dataset": "c")", kTrain},
                                   {R"("dataset": "c", "seed": 1)", kTrain},
                                   {R"("dataset": "a", "max_samples": 2)", kTrain},
                                   {R"("dataset": "a", "val_size": 2)", kTrain},
                                   {R"("dataset": "a", "val_size": 2)", kEvaluation}}) {
    ASSERT_OK_AND_ASSIGN(const RowSource source, source_of_job(folder_, keys, part));
    EXPECT_TRUE(descriptions.insert(describe_reading(source).dump()).second) << keys;
  }
}

TEST_F(JobRowsTest, AnEntryRenamesAlpacasColumns) {
  EXPECT_EQ(shown(read_entry("", R"({"instruction": "a", "input": "b", "output": "c"})")),
            "{'input':'b','instruction':'a','output':'c'}");
  EXPECT_EQ(shown(read_entry(R"(, "columns": {"prompt": "q", "response": "input"})",
                             R"({"q": "a", "input": "b", "system": "c"})")),
            "{'instruction':'a','output':'b',"
            "'system (not in the columns of dataset_info.json)':'c'}");
  EXPECT_EQ(shown(read_entry(R"(, "columns": {"prompt": "body"})", R"({"body": "a"})",
                             R"(, "task": "pretrain")")),
            "{'text':'a'}");
}

TEST_F(JobRowsTest, AnEntryRenamesTheTagsOfMessages) {
  const std::string entry = R"(, "formatting": "sharegpt", "ranking": true,
      "columns": {"messages": "talk", "chosen": "good", "rejected": "bad"},
      "tags": {"role_tag": "who", "content_tag": "said", "user_tag": "me", "assistant_tag": "it"})";
  EXPECT_EQ(shown(read_entry(entry, R"({"talk": [{"who": "me", "said": "a"}], )"
                                    R"("good": {"who": "it", "said": "b"}, )"
                                    R"("bad": {"who": "it", "said": "c"}})")),
            "{'chosen':{'from':'gpt','value':'b'},'conversations':[{'from':'human','value':'a'}],"
            "'rejected':{'from':'gpt','value':'c'}}");
  EXPECT_THAT(refusal_message(read_entry(entry, R"({"good": {"who": "you", "said": "b"}})")),
              has_all("d.json:1", "\"you\"", "dataset_info.json:2"));
}

TEST_F(JobRowsTest, AnEntryNamesTheColumnsOfCsv) {
  folder_.write("data/a.csv", "Talk\n\"[{'role': 'user', 'content': 'a'}]\"\n");
  folder_.write(
      "data/dataset_info.json",
      R"({"a": {"file_name": "a.csv", "formatting": "openai", "columns": {"messages": "Talk"}}})");
  EXPECT_EQ(shown(read(R"("dataset": "a")")), "{'messages':[{'role':'user','content':'a'}]}");
  folder_.write("b.csv", "Text\na\n");
  EXPECT_EQ(shown(read(R"("dataset_name": "b.csv", "dataset_text_field": "Text")")),
            "{'Text':'a'}");
}

TEST_F(JobRowsTest, DatasetsAreJoinedAndEachIsLimited) {
  folder_.write("data/a.json", R"([{"text": "a"}, {"text": "b"}, {"text": "c"}])");
  folder_.write("data/many/x.json", R"({"text": "d"})");
  folder_.write("data/dataset_info.json", R"({"a": {"file_name": "a.json"},
      "b": {"file_name": "many"}, "c": {"file_name": "a.json", "num_samples": 7}})");
  const std::string task = R"(, "task": "pretrain")";
  EXPECT_EQ(shown(read(R"("dataset": "b, a", "max_samples": 2)" + task)),
            "{'text':'d'} {'text':'a'} {'text':'b'}");
  EXPECT_EQ(shown(read(R"("dataset": "a", "eval_dataset": "b")" + task, kEvaluation)),
            "{'text':'d'}");
  const std::multiset<std::string> drawn = words_of(read(R"("dataset": "c")" + task));
  EXPECT_EQ(drawn.size(), 7);
  for (const char* row : {"{'text':'a'}", "{'text':'b'}", "{'text':'c'}"}) {
    EXPECT_GE(drawn.count(row), 2);
  }
}

TEST_F(JobRowsTest, RefusesAnEntryThatWouldLoseSomething) {
  const std::string row = R"({"instruction": "a", "output": "b"})";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"(, "columns": {"system": "sytem"})", "which no row has"},
      {R"(, "columns": {"response": "answer"})", "lacks \"answer\""},
      {R"(, "columns": {"answer": "output"})", "unknown key"},
      {R"(, "columns": {"images": "x"})", "text alone"},
      {R"(, "columns": {"kto_tag": "x"})", "KTO"},
      {R"(, "ms_hub_url": "x")", "ms_hub_url"},
      {R"(, "formatting": "x")", "sharegpt"},
      {R"(, "ranking": true)", "does not fit"}};
  for (const auto& [entry, expected] : cases) {
    EXPECT_THAT(refusal_message(read_entry(entry, row, R"(, "task": "sft")")),
                has_all("dataset_info.json:2", expected));
  }
  EXPECT_THAT(refusal_message(read(R"("dataset": "e")")), has_all("\"e\"", "add an entry"));
}

}  // namespace
}  // namespace lockstep::testing

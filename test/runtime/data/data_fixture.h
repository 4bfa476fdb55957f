// What the tests of the three loaders share.
#pragma once

#include <string>
#include <vector>

#include "absl/strings/str_replace.h"

#include "runtime/data/dataset.h"
#include "test/runtime/text/tiny_tokenizer.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {

class DataFixture : public ::testing::Test {
 protected:
  // For short lines, `rows` has single quotes, and U:, A: and S: open a message.
  std::filesystem::path write_rows(const std::string& name, const std::string& rows) {
    return folder_.write(name,
                         absl::StrReplaceAll(rows, {{"'", "\""},
                                                    {"U:", R"("role":"user","content":)"},
                                                    {"A:", R"("role":"assistant","content":)"},
                                                    {"S:", R"("role":"system","content":)"}}));
  }

  // With BOS as ^, EOS as $, and no label as _.
  static std::string show(const TokenIds& ids) {
    std::string text;
    for (const int32_t id : ids) {
      text += id == kNoLabel ? "_" : spell({id});
    }
    return absl::StrReplaceAll(text, {{"[500]", "^"}, {"[501]", "$"}});
  }

  static std::vector<Row> rows_of(const Dataset& data) {
    std::vector<Row> rows;
    for (int64_t index = 0; index < data.size(); ++index) {
      const absl::StatusOr<Row> row = data.row(index);
      EXPECT_EQ(row.status(), absl::OkStatus());
      rows.push_back(row.value_or(Row{}));
    }
    return rows;
  }

  ScratchFolder folder_;
  SortedJson tokenizer_ = tiny_tokenizer();
  int tokenizer_requests_ = 0;
  DataOptions options_{.find_tokenizer =
                           [this] {
                             ++tokenizer_requests_;
                             return folder_.write("model/tokenizer.json", tokenizer_.dump());
                           },
                       .vocabulary_size = 512,
                       .row_length = 200,
                       .prompt_limit = 100};
};

class ExampleFixture : public DataFixture {
 protected:
  absl::StatusOr<std::unique_ptr<Dataset>> load(const std::string& rows) {
    return load_instruction_dataset(write_rows("rows.jsonl", rows), options_);
  }

  // The one example in `row` as "ids|labels".
  std::string example_of(const std::string& row) {
    const auto data = load(row);
    if (!data.ok()) {
      return data.status().ToString();
    }
    const Example example = rows_of(**data).at(0).examples.at(0);
    return show(example.ids) + "|" + show(example.labels);
  }
};

}  // namespace lockstep::testing

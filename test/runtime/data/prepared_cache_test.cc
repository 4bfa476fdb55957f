#include "runtime/data/prepared_cache.h"

#include <atomic>
#include <chrono>
#include <thread>

#include "runtime/io/file.h"
#include "test/runtime/data/data_fixture.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;

using ::testing::ElementsAre;

class PreparedCacheTest : public DataFixture {
 protected:
  PreparedCacheTest() {
    options_.cache_folder = folder_.path() / "cache";
    options_.find_tokenizer = [this] { return folder_.path() / "model"; };
    folder_.write("model/tokenizer.json", "first");
  }

  absl::StatusOr<PreparedData> ask() {
    return prepare_once(source_, "test", options_, [&]() -> absl::StatusOr<PreparedData> {
      ++preparations_;
      ASSIGN_OR_RETURN(std::unique_ptr<StoredSequences> sequences, StoredSequences::create());
      RETURN_IF_ERROR(sequences->append(TokenIds{1, 2, 3}));
      RETURN_IF_ERROR(sequences->flush());
      return PreparedData{.sequences = std::move(sequences), .facts = {.has_text = has_text_}};
    });
  }

  bool prepares() {
    const int before = preparations_;
    EXPECT_EQ(ask().status(), absl::OkStatus());
    return preparations_ > before;
  }

  std::vector<fs::path> kept_files() const {
    std::vector<fs::path> files;
    for (const auto& entry : fs::recursive_directory_iterator(options_.cache_folder)) {
      if (entry.is_regular_file()) {
        files.push_back(entry.path());
      }
    }
    return files;
  }

  RowSource source_ = source_of_file(folder_.write("rows.jsonl", "one"));
  std::atomic<int> preparations_ = 0;
  bool has_text_ = true;
};

TEST_F(PreparedCacheTest, ASecondStartGivesTheSameDataSetUnderItsOwnName) {
  folder_.write("model/tokenizer.json", tokenizer_.dump());
  options_.packing = Packing::kInOrder;
  options_.row_length = 8;
  const std::string rows =
      "{'src':'q','tgt':'a','id':1}\n{'src':'r','tgt':'b'}\n{'text':'abcdefg'}";
  ASSERT_OK_AND_ASSIGN(const auto first,
                       load_instruction_dataset(write_rows("a.jsonl", rows), options_));
  const size_t kept = kept_files().size();
  ASSERT_OK_AND_ASSIGN(const auto second,
                       load_instruction_dataset(write_rows("b.jsonl", rows), options_));
  EXPECT_EQ(kept_files().size(), kept);
  EXPECT_EQ(second->fingerprint(), first->fingerprint());
  EXPECT_EQ(second->report(), absl::StrReplaceAll(first->report(), {{"a.jsonl", "b.jsonl"}}));
  EXPECT_EQ(second->text_facts().first_example, first->text_facts().first_example);
  std::vector<std::string> texts;
  for (const Row& row : rows_of(*second)) {
    for (const Example& example : row.examples) {
      texts.push_back(show(example.labels));
    }
  }
  EXPECT_THAT(texts, ElementsAre("__a$", "__b$", "^abcdefg$"));
}

TEST_F(PreparedCacheTest, WhateverCouldChangeTheTokensPreparesAnew) {
  EXPECT_TRUE(prepares());
  const std::vector<std::function<void()>> changes = {
      [&] { folder_.write("rows.jsonl", "two"); },
      [&] { folder_.write("model/tokenizer.json", "other"); },
      [&] { folder_.write("model/chat_template.jinja", "{{ strftime_now('%d') }}"); },
      [&] { options_.text.date = "2025-01-31"; },
      [&] { options_.text.variables["x"] = 1; },
      [&] { options_.chat_template = "none"; },
      [&] { options_.prompt_limit = 7; },
      [&] { source_.sets = {{.file_count = 1, .most_rows = 5}}; }};
  for (const auto& change : changes) {
    EXPECT_FALSE(prepares());
    change();
    EXPECT_TRUE(prepares());
  }
  options_.overwrites_cache = true;
  EXPECT_TRUE(prepares());
}

TEST_F(PreparedCacheTest, NeitherThreadsNorAnUnusedDateCount) {
  EXPECT_TRUE(prepares());
  options_.threads = 9;
  options_.text.date = "2025-01-31";
  EXPECT_FALSE(prepares());
}

TEST_F(PreparedCacheTest, RowsOfIdsNeverAskForATokenizer) {
  has_text_ = false;
  options_.find_tokenizer = [] {
    ADD_FAILURE();
    return fs::path();
  };
  EXPECT_TRUE(prepares());
  EXPECT_FALSE(prepares());
}

TEST_F(PreparedCacheTest, OfThoseWhoAskAtOnceOnePrepares) {
  {
    std::vector<std::jthread> askers(4);
    for (std::jthread& asker : askers) {
      asker = std::jthread([&] { EXPECT_EQ(ask().status(), absl::OkStatus()); });
    }
  }
  EXPECT_EQ(preparations_, 1);
}

TEST_F(PreparedCacheTest, ADamagedEntryIsMadeAnew) {
  EXPECT_TRUE(prepares());
  for (const fs::path& file : kept_files()) {
    if (std::string bytes = *read_file(file); !bytes.empty()) {
      bytes[60] ^= 1;
      ASSERT_OK(write_file(file, bytes));
    }
  }
  EXPECT_TRUE(prepares());
  EXPECT_FALSE(prepares());
}

TEST_F(PreparedCacheTest, ACacheThatCannotBeWrittenCostsOnlyANote) {
  std::string said;
  options_.show_progress = [&](const std::string& line) { said += line; };
  options_.cache_folder = folder_.write("a file", "");
  EXPECT_TRUE(prepares());
  EXPECT_THAT(said, has_all("LOCKSTEP_CACHE"));
}

TEST_F(PreparedCacheTest, WhatWasNotUsedForThirtyDaysIsDeleted) {
  EXPECT_TRUE(prepares());
  const std::vector<fs::path> old_files = kept_files();
  for (const fs::path& file : old_files) {
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::days(31));
  }
  options_.row_length = 9;
  EXPECT_TRUE(prepares());
  EXPECT_FALSE(fs::exists(old_files.at(0).parent_path()));
  EXPECT_FALSE(prepares());
}

}  // namespace
}  // namespace lockstep::testing

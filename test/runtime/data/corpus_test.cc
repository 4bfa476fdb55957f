#include <fstream>
#include <numeric>
#include <tuple>

#include <unistd.h>

#include "runtime/data/corpus_files.h"
#include "test/runtime/data/data_fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::ElementsAre;

std::string little_endian(int64_t number, int bytes) {
  return {reinterpret_cast<const char*>(&number), static_cast<size_t>(bytes)};
}

std::string index_bytes(const std::vector<int64_t>& lengths, int code, int width) {
  const int64_t count = std::ssize(lengths);
  std::string bytes = std::string("MMIDIDX\0\0", 9) + little_endian(1, 8) + little_endian(code, 1) +
                      little_endian(count, 8) + little_endian(2, 8);
  std::string offsets;
  int64_t offset = 0;
  for (const int64_t length : lengths) {
    bytes += little_endian(length, 4);
    offsets += little_endian(offset, 8);
    offset += length * width;
  }
  return bytes + offsets + little_endian(0, 8) + little_endian(count, 8);
}

// Of pages that belong to files, such as mapped ones.
int64_t resident_file_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

class CorpusTest : public DataFixture {
 protected:
  CorpusTest() { options_.row_length = 3; }

  // Its tokens count up from `first`.
  std::filesystem::path write_pair(const std::string& name, const std::vector<int64_t>& lengths,
                                   int64_t first = 0, int code = 8, int width = 2) {
    std::string tokens;
    for (int64_t left = std::reduce(lengths.begin(), lengths.end()); left > 0; --left) {
      tokens += little_endian(first++, width);
    }
    folder_.write(name + ".bin", tokens);
    folder_.write(name + ".idx", index_bytes(lengths, code, width));
    return folder_ / name;
  }

  void patch(const std::string& name, int64_t offset, const std::string& bytes) {
    std::fstream(folder_ / name, std::ios::in | std::ios::out).seekp(offset) << bytes;
  }

  absl::StatusOr<CorpusSplits> load(const std::filesystem::path& path,
                                    const std::array<double, 3>& split = {1, 0, 0}) {
    return load_corpus({{path}}, split, options_);
  }

  static std::vector<TokenIds> windows_of(const Dataset& data) {
    std::vector<TokenIds> windows;
    for (const Row& row : rows_of(data)) {
      EXPECT_EQ(row.examples.at(0).ids, row.examples.at(0).labels);
      windows.push_back(row.examples.at(0).ids);
    }
    return windows;
  }
};

TEST_F(CorpusTest, WindowsOverlapByOneTokenAcrossDocumentsInEveryType) {
  const uint64_t fingerprint = load(write_pair("other", {9}))->train->fingerprint();
  for (const auto& [code, width] : std::vector<std::pair<int, int>>{
           {1, 1}, {2, 1}, {3, 2}, {4, 4}, {5, 8}, {8, 2}, {9, 4}, {10, 8}}) {
    ASSERT_OK_AND_ASSIGN(const CorpusSplits data,
                         load(write_pair("c", {2, 0, 6, 1}, 0, code, width)));
    EXPECT_THAT(windows_of(*data.train), ElementsAre(TokenIds{0, 1, 2, 3}, TokenIds{3, 4, 5, 6}));
    EXPECT_THAT(data.train->report(), has_all("9 tokens in 2 rows", "2 tokens left over"));
    EXPECT_EQ(data.train->fingerprint(), fingerprint);
    EXPECT_EQ(data.evaluation->size() + data.test->size(), 0);
  }
  EXPECT_NE(load(write_pair("other", {9}, 1))->train->fingerprint(), fingerprint);
  EXPECT_EQ(tokenizer_requests_, 0);
}

TEST_F(CorpusTest, AFolderIsItsPairsInNameOrder) {
  write_pair("all/c", {2}, 20);
  write_pair("all/b", {});
  write_pair("all/a.v1", {5}, 10);
  folder_.write("all/source.txt", "text");
  ASSERT_OK_AND_ASSIGN(const CorpusSplits data, load(folder_ / "all"));
  EXPECT_THAT(windows_of(*data.train),
              ElementsAre(TokenIds{10, 11, 12, 13}, TokenIds{13, 14, 20, 21}));
  for (const char* name : {"all/a.v1", "all/a.v1.bin", "all/a.v1.idx"}) {
    EXPECT_EQ(load(folder_ / name)->train->size(), 1);
  }
  folder_.write("all/d.bin", "");
  EXPECT_THAT(refusal_message(load(folder_ / "all")), has_all("d.idx", "No such file"));
}

TEST_F(CorpusTest, FollowsOffsetsThatAreOutOfOrder) {
  write_pair("c", {2, 2});
  patch("c.idx", 42, little_endian(4, 8) + little_endian(0, 8));
  EXPECT_THAT(windows_of(*load(folder_ / "c")->train), ElementsAre(TokenIds{2, 3, 0, 1}));
}

TEST_F(CorpusTest, SplitsCutBetweenSequences) {
  options_.vocabulary_size = 20'000;
  ASSERT_OK_AND_ASSIGN(const CorpusSplits data,
                       load(write_pair("c", std::vector<int64_t>(3072, 5)), {949, 50, 1}));
  // 2915, 154 and 3 sequences.
  int32_t first = 0;
  for (const auto& [rows, tokens] : {std::pair(data.train.get(), 2915 * 5),
                                     {data.evaluation.get(), 154 * 5},
                                     {data.test.get(), 3 * 5}}) {
    ASSERT_EQ(rows->size(), (tokens - 1) / 3);
    int32_t at = first;
    for (const TokenIds& window : windows_of(*rows)) {
      ASSERT_THAT(window, ElementsAre(at, at + 1, at + 2, at + 3));
      at += 3;
    }
    first += tokens;
  }
  // Both halves round up to 2, and the first gives way.
  ASSERT_OK_AND_ASSIGN(const CorpusSplits odd, load(write_pair("odd", {4, 4, 4}), {0, 1, 1}));
  EXPECT_EQ(odd.train->size(), 0);
  EXPECT_THAT(odd.evaluation->report(), has_all("1 of 3 sequences"));
  EXPECT_THAT(odd.test->report(), has_all("2 of 3 sequences"));
}

TEST_F(CorpusTest, EveryPrefixOfABlendIsCloseToItsWeights) {
  options_.vocabulary_size = 4000;
  const std::array<double, 3> weights = {5, 3, 2};
  const std::array<int, 3> sizes = {10, 200, 90};
  std::vector<CorpusSource> sources = {{write_pair("short", {2}), 7}};
  for (int part = 0; part < 3; ++part) {
    sources.push_back(
        {write_pair(absl::StrCat(part), {3 * sizes[part] + 1}, 1000 * part), weights[part]});
  }
  ASSERT_OK_AND_ASSIGN(const CorpusSplits data, load_corpus(sources, {1, 0, 0}, options_));
  std::array<int, 3> counts = {};
  int seen = 0;
  for (const TokenIds& window : windows_of(*data.train)) {
    const int source = window[0] / 1000;
    ASSERT_EQ(window[0] % 1000, 3 * (counts[source]++ % sizes[source]));
    ++seen;
    for (int part = 0; part < 3; ++part) {
      ASSERT_NEAR(counts[part], seen * weights[part] / 10, 1);
    }
  }
  EXPECT_THAT(counts, ElementsAre(150, 90, 60));
  EXPECT_THAT(data.train->report(), has_all("blend of 300 rows", "takes 0 from", "takes 150 from"));
  EXPECT_EQ(data.test->size(), 0);
  sources[1].weight = 6;
  EXPECT_NE(load_corpus(sources, {1, 0, 0}, options_)->train->fingerprint(),
            data.train->fingerprint());
}

TEST_F(CorpusTest, LinesOfTextAndRowsOfTextAreDocuments) {
  folder_.write("all/2.txt", "cde\nf");
  write_rows("all/1.jsonl", "{'text':'[b'}");
  for (const auto& path :
       {folder_.write("plain.txt", "\xef\xbb\xbf[b\r\n\r\ncde \r\nf\r\n"), folder_ / "all",
        write_rows("rows", "[{'text':'[b','id':1},{'text':''},{'text':'cde'},{'text':'f'}]")}) {
    ASSERT_OK_AND_ASSIGN(const CorpusSplits data, load(path));
    const std::vector<TokenIds> windows = windows_of(*data.train);
    ASSERT_EQ(windows.size(), 3);
    EXPECT_EQ(show(windows[0]) + " " + show(windows[1]) + " " + show(windows[2]), "^[b$ $^cd de$^");
  }
  EXPECT_THAT(load(folder_ / "rows")->train->report(), has_all("1 empty document dropped"));
}

TEST_F(CorpusTest, RefusesWhatIsNoCorpus) {
  EXPECT_THAT(refusal_message(load(folder_.path())), has_all("holds no corpus"));
  EXPECT_THAT(refusal_message(load(folder_ / "absent")), has_all("absent", "input_dir"));
  EXPECT_THAT(refusal_message(load(folder_.write("a.txt", "\n"))), has_all("no tokens"));
  EXPECT_THAT(refusal_message(load(write_rows("a.json", "\n{'content':'a'}"))),
              has_all("a.json:2", "text is missing"));
}

TEST_F(CorpusTest, RefusesADamagedPair) {
  const std::vector<std::tuple<int64_t, std::string, std::string>> cases = {
      {0, "X", "MMIDIDX"},
      {9, "\2", "version 2"},
      {17, "\6", "token type 6"},
      {18, little_endian((int64_t{1} << 62) + 2, 8), "does not match its 74 bytes"},
      {34, little_endian(-1, 4), "negative length"},
      {34, "\4", "more tokens than"},
      {38, "\1", "end at byte 6"},
      {50, little_endian(INT64_MAX - 1, 8), "sequence 1, of 3 tokens"},
      {50, "\3", "middle of a token"},
      {66, "\3", "document 1 starts at sequence 3"}};
  for (const auto& [offset, bytes, expected] : cases) {
    write_pair("c", {2, 3});
    patch("c.idx", offset, bytes);
    EXPECT_THAT(refusal_message(load(folder_ / "c")), has_all("c.idx: ", expected, "\n  "));
  }
  for (const char* name : {"c.idx", "c.bin"}) {
    write_pair("c", {2, 3});
    for (auto size = std::filesystem::file_size(folder_ / name); size-- > 0;) {
      std::filesystem::resize_file(folder_ / name, size);
      EXPECT_THAT(refusal_message(load(folder_ / "c")), has_all(name));
    }
  }
}

TEST_F(CorpusTest, RefusesIdsOutsideTheVocabularyBeforeTraining) {
  EXPECT_THAT(refusal_message(load(write_pair("c", {5}, 510))),
              has_all("c.bin", "byte 4 is 512", "vocabulary of 512"));
  EXPECT_THAT(refusal_message(load(write_pair("c", {5}, -1, 2, 1))), has_all("is -1"));
  EXPECT_THAT(refusal_message(load(write_pair("c", {5}, int64_t{1} << 32, 10, 8))),
              has_all("is 4294967296"));
}

TEST_F(CorpusTest, AHugeCorpusIsSampledAndLeavesNoPagesResident) {
  options_.row_length = 4096;
  constexpr int64_t kTokens = kMostTokensScanned + 1;
  folder_.write("c.idx", index_bytes({kTokens}, 8, 2));
  std::filesystem::resize_file(folder_.write("c.bin", ""), 2 * kTokens);
  patch("c.bin", 4000, little_endian(512, 2));
  const int64_t before = resident_file_bytes();
  ASSERT_OK_AND_ASSIGN(const CorpusSplits data, load(folder_ / "c"));
  EXPECT_THAT(refusal_message(data.train->row(0)), has_all("c.bin", "byte 4000 is 512"));
  for (int64_t row = 1; row < data.train->size(); row += 7) {
    ASSERT_OK(data.train->row(row));
  }
  EXPECT_LT(resident_file_bytes() - before, 16 << 20);
  patch("c.bin", 0, "\1");
  EXPECT_NE(load(folder_ / "c")->train->fingerprint(), data.train->fingerprint());
}

}  // namespace
}  // namespace lockstep::testing

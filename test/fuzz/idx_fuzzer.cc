// The input is an `.idx`. Whatever the loader accepts must give rows that are fit to train on.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "common/check.h"
#include "runtime/data/dataset.h"

namespace lockstep {
namespace {

constexpr int64_t kVocabularySize = 100;
constexpr int64_t kRowLength = 5;

class PairOnDisk {
 public:
  PairOnDisk() : folder_(std::filesystem::temp_directory_path() / "idx_fuzzer-XXXXXX") {
    LOCKSTEP_CHECK(mkdtemp(folder_.data()) != nullptr);
  }
  ~PairOnDisk() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  // The `.bin` is always 64 bytes, which are valid tokens of every type.
  std::filesystem::path write(const std::string& index) const {
    std::string tokens(64, '\0');
    for (size_t at = 0; at < tokens.size(); at += 8) {
      tokens[at] = static_cast<char>(at);
    }
    std::ofstream(folder_ + "/tokens.bin", std::ios::binary) << tokens;
    std::ofstream(folder_ + "/tokens.idx", std::ios::binary) << index;
    return folder_;
  }

 private:
  std::string folder_;
};

void check_rows(const Dataset& data) {
  for (int64_t index = 0; index < data.size(); ++index) {
    const absl::StatusOr<Row> row = data.row(index);
    LOCKSTEP_CHECK(row.ok());
    const Example& example = row->examples.front();
    const auto [least, most] = std::ranges::minmax(example.ids);
    LOCKSTEP_CHECK(example.positions() == kRowLength && least >= 0 && most < kVocabularySize);
  }
}

void try_index(const std::string& index) {
  static const PairOnDisk pair;
  const absl::StatusOr<CorpusSplits> splits =
      load_corpus({{.path = pair.write(index)}}, {2, 1, 1},
                  {.vocabulary_size = kVocabularySize, .row_length = kRowLength});
  LOCKSTEP_CHECK(exit_status(splits.status()) != 1);
  if (splits.ok()) {
    check_rows(*splits->train);
    check_rows(*splits->evaluation);
    check_rows(*splits->test);
  }
}

}  // namespace
}  // namespace lockstep

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  lockstep::try_index({bytes, bytes + size});
  return 0;
}

// Packs pairs or examples into rows as they come, and keeps the rows on disk.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/status.h"
#include "runtime/data/dataset.h"
#include "runtime/data/fingerprint.h"
#include "runtime/data/prepared_data.h"
#include "runtime/data/sequences.h"

namespace lockstep {

// Of the words that stand for a row. The cache must not hand a reader those of another.
inline constexpr int kRowFormatVersion = 2;

// At most a row, or a window of greedy packing, is in memory.
class RowWriter {
 public:
  static absl::StatusOr<RowWriter> create(const RowSource& source, int64_t row_length,
                                          Packing packing);

  // Each must fit in a row. `place` is its record's.
  absl::Status add(const PreferencePair& pair, const std::string& place);
  absl::Status add(const Example& example, const std::string& place);

  int64_t added() const { return added_; }

  // Ends the writer's use. The summary counts what was added as `noun`s.
  absl::StatusOr<PreparedData> finish(const std::string& noun);

 private:
  struct Item {
    std::vector<int32_t> tokens;
    std::vector<int32_t> place;
  };

  RowWriter(const RowSource& source, std::unique_ptr<StoredSequences> rows, int64_t row_length,
            Packing packing)
      : files_(source.files), rows_(std::move(rows)), row_length_(row_length), packing_(packing) {}

  absl::Status add_item(std::vector<int32_t> words, int64_t positions, const std::string& place);
  std::vector<int32_t> words_of_place(const std::string& place);
  absl::Status write_pending();

  std::vector<std::filesystem::path> files_;
  size_t file_ = 0;  // That the last item came from.
  std::unique_ptr<StoredSequences> rows_;
  int64_t row_length_;
  Packing packing_;
  std::vector<Item> pending_;
  std::vector<int64_t> pending_lengths_;
  int64_t pending_positions_ = 0;
  int64_t added_ = 0;
  int64_t positions_ = 0;
  Fingerprint fingerprint_;
};

// `data` is what a RowWriter made of `source`, or of a copy of it.
std::unique_ptr<Dataset> read_written_rows(const RowSource& source, PreparedData data);

}  // namespace lockstep

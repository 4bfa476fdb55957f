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

// At most a row, or a window of greedy packing, is in memory.
class RowWriter {
 public:
  static absl::StatusOr<RowWriter> create(int64_t row_length, Packing packing);

  // Each must fit in a row.
  absl::Status add(const PreferencePair& pair);
  absl::Status add(const Example& example);

  int64_t added() const { return added_; }

  // Ends the writer's use. The summary counts what was added as `noun`s.
  absl::StatusOr<PreparedData> finish(const std::string& noun);

 private:
  RowWriter(std::unique_ptr<StoredSequences> rows, int64_t row_length, Packing packing)
      : rows_(std::move(rows)), row_length_(row_length), packing_(packing) {}

  absl::Status add_item(std::vector<int32_t> words, int64_t positions);
  absl::Status write_pending();

  std::unique_ptr<StoredSequences> rows_;
  int64_t row_length_;
  Packing packing_;
  std::vector<std::vector<int32_t>> pending_;
  std::vector<int64_t> pending_lengths_;
  int64_t pending_positions_ = 0;
  int64_t added_ = 0;
  int64_t positions_ = 0;
  Fingerprint fingerprint_;
};

// `data` is what a RowWriter made. `name` starts the report.
std::unique_ptr<Dataset> read_written_rows(const std::string& name, PreparedData data);

}  // namespace lockstep

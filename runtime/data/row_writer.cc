// A row is stored as its items in turn. An item is its kind, then each of its lists after its size.
#include "runtime/data/row_writer.h"

#include <initializer_list>

#include "absl/strings/str_format.h"

#include "common/check.h"
#include "runtime/data/progress.h"

namespace lockstep {
namespace {

constexpr int32_t kPairKind = 0;
constexpr int32_t kExampleKind = 1;

std::vector<int32_t> to_words(int32_t kind, std::initializer_list<std::span<const int32_t>> lists) {
  std::vector<int32_t> words = {kind};
  for (const std::span<const int32_t> list : lists) {
    words.push_back(static_cast<int32_t>(list.size()));
    words.insert(words.end(), list.begin(), list.end());
  }
  return words;
}

Row from_words(const std::vector<int32_t>& words) {
  auto next = words.begin();
  const auto take_list = [&] {
    const auto first = next + 1;
    next = first + *next;
    return std::vector<int32_t>(first, next);
  };
  Row row;
  while (next != words.end()) {
    if (*next++ == kPairKind) {
      row.pairs.push_back({.prompt = take_list(), .chosen = take_list(), .rejected = take_list()});
    } else {
      row.examples.push_back({.ids = take_list(), .labels = take_list()});
    }
  }
  return row;
}

class StoredRows final : public Dataset {
 public:
  StoredRows(std::unique_ptr<Sequences> rows, uint64_t fingerprint, std::string report)
      : rows_(std::move(rows)), fingerprint_(fingerprint), report_(std::move(report)) {}

  int64_t size() const override { return rows_->size(); }
  uint64_t fingerprint() const override { return fingerprint_; }
  std::string report() const override { return report_; }

  absl::StatusOr<Row> row(int64_t index) const override {
    LOCKSTEP_CHECK(index >= 0 && index < size());
    ASSIGN_OR_RETURN(const int64_t first, rows_->start(index));
    ASSIGN_OR_RETURN(const int64_t end, rows_->start(index + 1));
    std::vector<int32_t> words(end - first);
    RETURN_IF_ERROR(rows_->read(first, words));
    return from_words(words);
  }

 private:
  std::unique_ptr<Sequences> rows_;
  uint64_t fingerprint_;
  std::string report_;
};

}  // namespace

absl::StatusOr<RowWriter> RowWriter::create(int64_t row_length, Packing packing) {
  ASSIGN_OR_RETURN(std::unique_ptr<StoredSequences> rows, StoredSequences::create());
  return RowWriter(std::move(rows), row_length, packing);
}

absl::Status RowWriter::add(const PreferencePair& pair) {
  return add_item(to_words(kPairKind, {pair.prompt, pair.chosen, pair.rejected}), pair.positions());
}

absl::Status RowWriter::add(const Example& example) {
  return add_item(to_words(kExampleKind, {example.ids, example.labels}), example.positions());
}

absl::Status RowWriter::add_item(std::vector<int32_t> words, int64_t positions) {
  // These are the points where pack() starts afresh, so packing in pieces changes nothing.
  if (packing_ == Packing::kGreedy
          ? pending_.size() == kPackingWindow
          : packing_ == Packing::kNone || pending_positions_ + positions > row_length_) {
    RETURN_IF_ERROR(write_pending());
  }
  pending_.push_back(std::move(words));
  pending_lengths_.push_back(positions);
  pending_positions_ += positions;
  positions_ += positions;
  ++added_;
  return absl::OkStatus();
}

absl::Status RowWriter::write_pending() {
  for (const std::vector<size_t>& items : pack(pending_lengths_, row_length_, packing_)) {
    std::vector<int32_t> words;
    for (const size_t item : items) {
      words.insert(words.end(), pending_[item].begin(), pending_[item].end());
    }
    fingerprint_.add_list(words);
    RETURN_IF_ERROR(rows_->append(words));
  }
  pending_.clear();
  pending_lengths_.clear();
  pending_positions_ = 0;
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Dataset>> RowWriter::finish(const std::string& name,
                                                           const std::string& noun,
                                                           const std::string& remarks) {
  RETURN_IF_ERROR(write_pending());
  RETURN_IF_ERROR(rows_->flush());
  const double room = static_cast<double>(rows_->size()) * static_cast<double>(row_length_);
  std::string report =
      absl::StrFormat("%s: %s in %s of %d positions, %.0f%% full%s.", name, counted(added_, noun),
                      counted(rows_->size(), "row"), row_length_,
                      100 * static_cast<double>(positions_) / room, remarks);
  return std::make_unique<StoredRows>(std::move(rows_), fingerprint_.value(), std::move(report));
}

}  // namespace lockstep

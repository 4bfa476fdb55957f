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
  StoredRows(std::string name, PreparedData data)
      : name_(std::move(name)), data_(std::move(data)) {}

  int64_t size() const override { return data_.sequences->size(); }
  uint64_t fingerprint() const override { return data_.fingerprint; }
  std::string report() const override { return absl::StrCat(name_, ": ", data_.summary, "."); }
  TextFacts text_facts() const override { return data_.facts; }

  absl::StatusOr<Row> row(int64_t index) const override {
    LOCKSTEP_CHECK(index >= 0 && index < size());
    ASSIGN_OR_RETURN(const int64_t first, data_.sequences->start(index));
    ASSIGN_OR_RETURN(const int64_t end, data_.sequences->start(index + 1));
    std::vector<int32_t> words(end - first);
    RETURN_IF_ERROR(data_.sequences->read(first, words));
    return from_words(words);
  }

 private:
  std::string name_;
  PreparedData data_;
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

absl::StatusOr<PreparedData> RowWriter::finish(const std::string& noun) {
  RETURN_IF_ERROR(write_pending());
  RETURN_IF_ERROR(rows_->flush());
  const double room = static_cast<double>(rows_->size()) * static_cast<double>(row_length_);
  std::string summary = absl::StrFormat("%s in %s of %d positions, %.0f%% full",
                                        counted(added_, noun), counted(rows_->size(), "row"),
                                        row_length_, 100 * static_cast<double>(positions_) / room);
  return PreparedData{.sequences = std::move(rows_),
                      .fingerprint = fingerprint_.value(),
                      .summary = std::move(summary)};
}

std::unique_ptr<Dataset> read_written_rows(const std::string& name, PreparedData data) {
  return std::make_unique<StoredRows>(name, std::move(data));
}

}  // namespace lockstep

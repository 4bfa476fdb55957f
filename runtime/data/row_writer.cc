// A row is stored as its items in turn. An item is its kind, then each of its lists after its size.
// The items' places follow in the same form. They name no path, as the cache keeps them.
#include "runtime/data/row_writer.h"

#include <algorithm>
#include <initializer_list>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "common/check.h"
#include "runtime/data/progress.h"

namespace lockstep {
namespace {

constexpr int32_t kPairKind = 0;
constexpr int32_t kExampleKind = 1;
// Its lists are the index of the file, and the characters that follow the file's path.
constexpr int32_t kPlaceKind = 2;

std::vector<int32_t> to_words(int32_t kind, std::initializer_list<std::span<const int32_t>> lists) {
  std::vector<int32_t> words = {kind};
  for (const std::span<const int32_t> list : lists) {
    words.push_back(static_cast<int32_t>(list.size()));
    words.insert(words.end(), list.begin(), list.end());
  }
  return words;
}

using Word = std::vector<int32_t>::const_iterator;

std::vector<int32_t> take_list(Word& next) {
  const auto first = next + 1;
  next = first + *next;
  return {first, next};
}

// Leaves `next` at the row's places.
Row take_items(Word& next) {
  Row row;
  while (*next != kPlaceKind) {
    if (*next++ == kPairKind) {
      row.pairs.push_back(
          {.prompt = take_list(next), .chosen = take_list(next), .rejected = take_list(next)});
    } else {
      row.examples.push_back({.ids = take_list(next), .labels = take_list(next)});
    }
  }
  return row;
}

class StoredRows final : public Dataset {
 public:
  StoredRows(const RowSource& source, PreparedData data)
      : name_(source.name), files_(source.files), data_(std::move(data)) {}

  int64_t size() const override { return data_.sequences->size(); }
  uint64_t fingerprint() const override { return data_.fingerprint; }
  std::string report() const override { return absl::StrCat(name_, ": ", data_.summary, "."); }
  TextFacts text_facts() const override { return data_.facts; }

  absl::StatusOr<Row> row(int64_t index) const override {
    ASSIGN_OR_RETURN(const std::vector<int32_t> words, read_words(index));
    auto next = words.begin();
    return take_items(next);
  }

  absl::StatusOr<std::string> place(int64_t index) const override {
    ASSIGN_OR_RETURN(const std::vector<int32_t> words, read_words(index));
    std::vector<std::string> places;
    auto next = words.begin();
    for (take_items(next); next != words.end();) {
      const std::vector<int32_t> file = take_list(++next);
      const std::vector<int32_t> rest = take_list(next);
      places.push_back((file.empty() ? "" : files_.at(file.front()).string()) +
                       std::string(rest.begin(), rest.end()));
    }
    return absl::StrJoin(places, ", ");
  }

 private:
  absl::StatusOr<std::vector<int32_t>> read_words(int64_t index) const {
    LOCKSTEP_CHECK(index >= 0 && index < size());
    ASSIGN_OR_RETURN(const int64_t first, data_.sequences->start(index));
    ASSIGN_OR_RETURN(const int64_t end, data_.sequences->start(index + 1));
    std::vector<int32_t> words(end - first);
    RETURN_IF_ERROR(data_.sequences->read(first, words));
    return words;
  }

  std::string name_;
  std::vector<std::filesystem::path> files_;
  PreparedData data_;
};

}  // namespace

absl::StatusOr<RowWriter> RowWriter::create(const RowSource& source, int64_t row_length,
                                            Packing packing) {
  ASSIGN_OR_RETURN(std::unique_ptr<StoredSequences> rows, StoredSequences::create());
  return RowWriter(source, std::move(rows), row_length, packing);
}

absl::Status RowWriter::add(const PreferencePair& pair, const std::string& place) {
  return add_item(to_words(kPairKind, {pair.prompt, pair.chosen, pair.rejected}), pair.positions(),
                  place);
}

absl::Status RowWriter::add(const Example& example, const std::string& place) {
  return add_item(to_words(kExampleKind, {example.ids, example.labels}), example.positions(),
                  place);
}

std::vector<int32_t> RowWriter::words_of_place(const std::string& place) {
  for (size_t tried = 0; tried < files_.size(); ++tried, file_ = (file_ + 1) % files_.size()) {
    if (const std::string& path = files_[file_].native(); place.starts_with(path + ":")) {
      const std::vector<int32_t> rest(place.begin() + std::ssize(path), place.end());
      return to_words(kPlaceKind, {std::array{static_cast<int32_t>(file_)}, rest});
    }
  }
  return to_words(kPlaceKind, {{}, std::vector<int32_t>(place.begin(), place.end())});
}

absl::Status RowWriter::add_item(std::vector<int32_t> words, int64_t positions,
                                 const std::string& place) {
  // These are the points where pack() starts afresh, so packing in pieces changes nothing.
  if (packing_ == Packing::kGreedy
          ? pending_.size() == kPackingWindow
          : packing_ == Packing::kNone || pending_positions_ + positions > row_length_) {
    RETURN_IF_ERROR(write_pending());
  }
  pending_.push_back({std::move(words), words_of_place(place)});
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
      std::ranges::copy(pending_[item].tokens, std::back_inserter(words));
    }
    fingerprint_.add_list(words);
    for (const size_t item : items) {
      std::ranges::copy(pending_[item].place, std::back_inserter(words));
    }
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

std::unique_ptr<Dataset> read_written_rows(const RowSource& source, PreparedData data) {
  return std::make_unique<StoredRows>(source, std::move(data));
}

}  // namespace lockstep

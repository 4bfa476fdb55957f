#include "runtime/data/blend.h"

#include <algorithm>
#include <cmath>

#include "common/check.h"
#include "runtime/data/fingerprint.h"
#include "runtime/data/progress.h"

namespace lockstep {
namespace {

// Of the first `count` of `total` rows, how many go to a side that gets `share` in all.
int64_t rows_taken(int64_t count, int64_t share, int64_t total) {
  return static_cast<int64_t>((static_cast<__int128_t>(count) * share + total / 2) / total);
}

class Blend final : public Dataset {
 public:
  explicit Blend(std::vector<BlendPart> parts) : parts_(std::move(parts)) {
    int64_t rows = 0;
    std::vector<long double> weights_so_far;
    long double weights = 0;
    for (const BlendPart& part : parts_) {
      if (part.weight > 0 && part.rows->size() > 0) {
        rows += part.rows->size();
        weights += part.weight;
      }
      weights_so_far.push_back(weights);
    }
    for (const long double weight : weights_so_far) {
      bounds_.push_back(rows == 0 ? 0 : std::llround(weight / weights * rows));
    }
  }

  int64_t size() const override { return bounds_.back(); }

  absl::StatusOr<Row> row(int64_t index) const override {
    const auto [part, index_in_part] = locate(index);
    return part->row(index_in_part);
  }

  absl::StatusOr<std::string> place(int64_t index) const override {
    const auto [part, index_in_part] = locate(index);
    return part->place(index_in_part);
  }

  uint64_t fingerprint() const override {
    Fingerprint fingerprint;
    for (size_t part = 0; part < parts_.size(); ++part) {
      fingerprint.add(parts_[part].rows->fingerprint());
      fingerprint.add(bounds_[part + 1]);
    }
    return fingerprint.value();
  }

  std::string report() const override {
    std::string text = absl::StrCat("A blend of ", counted(size(), "row"), ".");
    for (size_t part = 0; part < parts_.size(); ++part) {
      absl::StrAppend(&text, " It takes ", bounds_[part + 1] - bounds_[part], " from ",
                      parts_[part].rows->report());
    }
    return text;
  }

  TextFacts text_facts() const override {
    TextFacts facts = parts_.front().rows->text_facts();
    facts.has_text = std::ranges::any_of(
        parts_, [](const BlendPart& part) { return part.rows->text_facts().has_text; });
    return facts;
  }

 private:
  // The rows are dealt evenly between the two halves of the parts, then within each half, and so
  // on. That takes no table of the rows.
  std::pair<const Dataset*, int64_t> locate(int64_t index) const {
    LOCKSTEP_CHECK(index >= 0 && index < size());
    size_t first = 0;
    for (size_t end = parts_.size(); end - first > 1;) {
      const size_t middle = (first + end) / 2;
      const int64_t share = bounds_[middle] - bounds_[first];
      const int64_t total = bounds_[end] - bounds_[first];
      const int64_t taken = rows_taken(index, share, total);
      if (rows_taken(index + 1, share, total) > taken) {
        index = taken;
        end = middle;
      } else {
        index -= taken;
        first = middle;
      }
    }
    const Dataset* rows = parts_[first].rows.get();
    return {rows, index % rows->size()};
  }

  std::vector<BlendPart> parts_;
  std::vector<int64_t> bounds_ = {0};  // The rows that the parts before each give, and then all.
};

}  // namespace

std::unique_ptr<Dataset> blend(std::vector<BlendPart> parts) {
  return std::make_unique<Blend>(std::move(parts));
}

}  // namespace lockstep

// Pretraining data: splits of a corpus, cut into windows.
#include <algorithm>
#include <cmath>

#include "common/check.h"
#include "runtime/data/blend.h"
#include "runtime/data/corpus_files.h"
#include "runtime/data/dataset.h"
#include "runtime/data/fingerprint.h"
#include "runtime/data/progress.h"

namespace lockstep {
namespace {

constexpr size_t kSplits = 3;

// Windows of `row_length` + 1 tokens at stride `row_length`, over tokens `first` to `end`.
class Windows final : public Dataset {
 public:
  Windows(PreparedData corpus, int64_t first, int64_t end, int64_t row_length, std::string name,
          std::string share)
      : corpus_(std::move(corpus)),
        first_(first),
        tokens_(end - first),
        row_length_(row_length),
        name_(std::move(name)),
        share_(std::move(share)) {}

  int64_t size() const override { return std::max<int64_t>(0, tokens_ - 1) / row_length_; }

  absl::StatusOr<Row> row(int64_t index) const override {
    LOCKSTEP_CHECK(index >= 0 && index < size());
    Row row;
    Example& example = row.examples.emplace_back();
    example.ids.resize(row_length_ + 1);
    RETURN_IF_ERROR(corpus_.sequences->read(first_ + index * row_length_, example.ids));
    example.labels = example.ids;
    return row;
  }

  absl::StatusOr<std::string> place(int64_t index) const override {
    const int64_t first = first_ + index * row_length_;
    int64_t sequence = 0;
    for (int64_t end = corpus_.sequences->size(); end - sequence > 1;) {
      const int64_t middle = (sequence + end) / 2;
      ASSIGN_OR_RETURN(const int64_t start, corpus_.sequences->start(middle));
      (start <= first ? sequence : end) = middle;
    }
    return absl::StrCat(name_, " (tokens ", first, " to ", first + row_length_,
                        ", which start in sequence ", sequence, ")");
  }

  uint64_t fingerprint() const override {
    Fingerprint fingerprint;
    fingerprint.add(corpus_.fingerprint);
    for (const int64_t number : {first_, size(), row_length_}) {
      fingerprint.add(number);
    }
    return fingerprint.value();
  }

  std::string report() const override {
    const int64_t unused = size() == 0 ? tokens_ : tokens_ - 1 - size() * row_length_;
    std::string text = absl::StrCat(name_, ": ", share_, " with ", counted(tokens_, "token"),
                                    " in ", counted(size(), "row"), " of ", row_length_,
                                    " positions; ", counted(unused, "token"), " left over");
    return text + corpus_.summary + ".";
  }

  TextFacts text_facts() const override { return corpus_.facts; }

 private:
  PreparedData corpus_;
  int64_t first_;
  int64_t tokens_;
  int64_t row_length_;
  std::string name_;
  std::string share_;  // Of the corpus's sequences.
};

// As in Megatron-LM: each share is rounded, half to even, and the first absorbs the difference.
// Unlike there, a share of zero stays empty.
std::array<int64_t, kSplits + 1> split_bounds(const std::array<double, kSplits>& split,
                                              int64_t sequences) {
  const double total = split[0] + split[1] + split[2];
  LOCKSTEP_CHECK(total > 0);
  std::array<int64_t, kSplits + 1> bounds = {};
  for (size_t part = 0; part < kSplits; ++part) {
    bounds[part + 1] =
        bounds[part] + std::llrint(split[part] / total * static_cast<double>(sequences));
  }
  const int64_t excess = bounds.back() - sequences;
  bool has_begun = false;
  for (size_t part = 0; part < kSplits; ++part) {
    has_begun = has_begun || split[part] > 0;
    bounds[part + 1] = has_begun ? std::max<int64_t>(0, bounds[part + 1] - excess) : 0;
  }
  return bounds;
}

std::unique_ptr<Dataset> combine(std::vector<BlendPart> parts) {
  return parts.size() == 1 ? std::move(parts.front().rows) : blend(std::move(parts));
}

}  // namespace

absl::StatusOr<CorpusSplits> load_corpus(const std::vector<CorpusSource>& sources,
                                         const std::array<double, kSplits>& split,
                                         const DataOptions& options) {
  LOCKSTEP_CHECK(!sources.empty() && options.row_length >= 1);
  TextEncoder encoder(options);
  std::array<std::vector<BlendPart>, kSplits> parts;
  for (const CorpusSource& given : sources) {
    const auto& [path, weight, rows] = given;
    if (!std::isfinite(weight) || weight < 0) {
      return refusal(path.string(), ": has weight ", weight, ".\n  Give it a positive number.");
    }
    ASSIGN_OR_RETURN(const PreparedData corpus, open_corpus(given, options, encoder));
    const Sequences& sequences = *corpus.sequences;
    if (sequences.token_count() == 0) {
      return refusal(path.string(), ": has no tokens.\n  Give it at least one document.");
    }
    const auto bounds = split_bounds(split, sequences.size());
    for (size_t part = 0; part < kSplits; ++part) {
      ASSIGN_OR_RETURN(const int64_t first, sequences.start(bounds[part]));
      ASSIGN_OR_RETURN(const int64_t end, sequences.start(bounds[part + 1]));
      const std::string share = absl::StrCat(bounds[part + 1] - bounds[part], " of ",
                                             counted(sequences.size(), "sequence"));
      parts[part].push_back(
          {std::make_unique<Windows>(corpus, first, end, options.row_length, path, share), weight});
    }
  }
  return CorpusSplits{.train = combine(std::move(parts[0])),
                      .evaluation = combine(std::move(parts[1])),
                      .test = combine(std::move(parts[2]))};
}

}  // namespace lockstep

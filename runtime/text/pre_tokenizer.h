// Cuts a text into words, which merges never cross.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"
#include "runtime/io/json.h"
#include "runtime/text/pattern.h"

namespace lockstep {

class PreTokenizer {
 public:
  using Visitor = std::function<void(std::string_view word)>;

  struct Step {
    bool adds_prefix_space = false;
    std::optional<Pattern> pattern;  // Each match, and each gap between two, is a piece.
    bool keeps_matches = true;
    bool keeps_gaps = true;
  };

  // Reads the "pre_tokenizer" of a tokenizer.json: any Split and Digits steps, then ByteLevel.
  static absl::StatusOr<PreTokenizer> parse(const SortedJson& part, const std::string& file);

  bool adds_prefix_space() const { return steps_.back().adds_prefix_space; }

  // The words are still plain bytes, not the characters that ByteLevel spells them with.
  absl::Status split(std::string_view text, const Visitor& visit) const {
    MatchBudget budget;
    return split(text, visit, budget);
  }
  // The same for one stretch of a text.
  absl::Status split(std::string_view text, const Visitor& visit, MatchBudget& budget) const {
    return split_from(0, text, visit, budget);
  }

 private:
  absl::Status split_from(size_t index, std::string_view text, const Visitor& visit,
                          MatchBudget& budget) const;

  std::vector<Step> steps_;
};

}  // namespace lockstep

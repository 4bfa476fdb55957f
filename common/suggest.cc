#include "common/suggest.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace lockstep {
namespace {

size_t edit_distance(const std::string& from, const std::string& to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replace = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replace, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string> nearest_words(const std::string& word,
                                       const std::vector<std::string>& candidates, size_t count) {
  std::vector<std::pair<size_t, std::string>> ranked;
  ranked.reserve(candidates.size());
  for (const std::string& candidate : candidates) {
    ranked.emplace_back(edit_distance(word, candidate), candidate);
  }
  std::sort(ranked.begin(), ranked.end());
  std::vector<std::string> nearest(std::min(count, ranked.size()));
  for (size_t i = 0; i < nearest.size(); ++i) {
    nearest[i] = ranked[i].second;
  }
  return nearest;
}

std::optional<std::string> near_word(const std::string& word,
                                     const std::vector<std::string>& candidates) {
  constexpr size_t kLongestWord = 100;
  if (word.size() > kLongestWord || candidates.empty()) {
    return std::nullopt;
  }
  std::string nearest = nearest_words(word, candidates, 1).front();
  // Two swapped letters are two edits.
  const bool is_swap = std::ranges::is_permutation(word, nearest);
  const size_t most_edits = std::clamp<size_t>(word.size() / 5, is_swap ? 2 : 1, 3);
  return edit_distance(word, nearest) <= most_edits ? std::optional(std::move(nearest))
                                                    : std::nullopt;
}

}  // namespace lockstep

#include "runtime/data/truncation.h"

#include <algorithm>

#include "common/check.h"

namespace lockstep {

TokensCut truncate_pair(PreferencePair& pair, int64_t row_length, int64_t prompt_limit) {
  LOCKSTEP_CHECK(row_length >= 2 && prompt_limit >= 1);
  const auto excess = [&] { return std::max<int64_t>(0, pair.positions() - row_length); };
  // Two replies of one token take one position beyond the prompt.
  const int64_t protected_length = std::min(prompt_limit, row_length - 1);
  TokensCut cut;
  cut.prompt = std::clamp<int64_t>(std::ssize(pair.prompt) - protected_length, 0, excess());
  pair.prompt.erase(pair.prompt.begin(), pair.prompt.begin() + cut.prompt);

  cut.replies = excess();
  const int64_t total = std::ssize(pair.chosen) + std::ssize(pair.rejected);
  const int64_t room = total - cut.replies;
  const int64_t chosen = std::clamp<int64_t>(std::ssize(pair.chosen) * room / total, 1, room - 1);
  pair.chosen.resize(chosen);
  pair.rejected.resize(room - chosen);
  return cut;
}

}  // namespace lockstep

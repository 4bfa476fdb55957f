#include "runtime/data/truncation.h"

#include <algorithm>

#include "common/check.h"
#include "runtime/data/progress.h"

namespace lockstep {

void CutTally::add(const TokensCut& cut) {
  count += cut.prompt + cut.replies > 0 ? 1 : 0;
  tokens.prompt += cut.prompt;
  tokens.replies += cut.replies;
}

std::string CutTally::describe(const std::string& noun) const {
  return absl::StrCat(counted(count, noun), " cut to fit, by ",
                      counted(tokens.prompt, "prompt token"), " and ",
                      counted(tokens.replies, "reply token"));
}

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

std::optional<int64_t> first_label(const Example& example) {
  for (int64_t index = 1; index < std::ssize(example.labels); ++index) {
    if (example.labels[index] != kNoLabel) {
      return index;
    }
  }
  return std::nullopt;
}

TokensCut truncate_example(Example& example, int64_t row_length, int64_t prompt_limit) {
  const std::optional<int64_t> prompt = first_label(example);
  LOCKSTEP_CHECK(prompt && row_length >= 2 && prompt_limit >= 1);
  const int64_t excess = std::max<int64_t>(0, example.positions() - row_length);
  // A prompt that fills the row still predicts the first label.
  const int64_t protected_length = std::min(prompt_limit, row_length);
  TokensCut cut;
  cut.prompt = std::clamp<int64_t>(*prompt - protected_length, 0, excess);
  cut.replies = excess - cut.prompt;
  for (std::vector<int32_t>* list : {&example.ids, &example.labels}) {
    list->erase(list->end() - cut.replies, list->end());
    list->erase(list->begin(), list->begin() + cut.prompt);
  }
  return cut;
}

}  // namespace lockstep

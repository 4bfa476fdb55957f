// Makes a pair or an example that is too long fit its row.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/data/dataset.h"

namespace lockstep {

struct TokensCut {
  int64_t prompt = 0;
  int64_t replies = 0;
};

// The cuts in a whole file.
struct CutTally {
  int64_t count = 0;
  TokensCut tokens;

  void add(const TokensCut& cut);
  std::string describe(const std::string& noun) const;
};

// Cuts no more than it must: first the front of the prompt, down to `prompt_limit`, then the tails
// of both replies in proportion. Each of the three keeps a token, so the prompt goes below its
// limit if the row would otherwise have no room for the replies.
TokensCut truncate_pair(PreferencePair& pair, int64_t row_length, int64_t prompt_limit);

// The index of the first label that is predicted, which is also the length of the prompt.
std::optional<int64_t> first_label(const Example& example);

// The same order of cuts: the front of the prompt, then the tail, with any later turns in it. The
// example must have a label, and keeps the first.
TokensCut truncate_example(Example& example, int64_t row_length, int64_t prompt_limit);

}  // namespace lockstep

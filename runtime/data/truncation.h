// Makes a pair that is too long fit its row.
#pragma once

#include <cstdint>

#include "runtime/data/preference_data.h"

namespace lockstep {

struct TokensCut {
  int64_t prompt = 0;
  int64_t replies = 0;
};

// Cuts no more than it must: first the front of the prompt, down to `prompt_limit`, then the tails
// of both replies in proportion. Each of the three keeps a token, so the prompt goes below its
// limit if the row would otherwise have no room for the replies.
TokensCut truncate_pair(PreferencePair& pair, int64_t row_length, int64_t prompt_limit);

}  // namespace lockstep

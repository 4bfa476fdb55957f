// What a sampler has room for, on each data rank.
//
// Its cache is one run of places, each with a token's key and value: first a slot for each prompt,
// and then one for each reply. A prompt's slot has all but its last token, which starts each reply.
#pragma once

#include <algorithm>

#include "common/numerics.h"
#include "runtime/abi/batch_inputs.h"

namespace lockstep {

struct SamplerShape {
  // More would delay the replies in flight, and fewer would read the weights more often.
  static constexpr int64_t kPromptTokensAtOnce = 512;

  int64_t replies = 0;  // In flight.
  int64_t prompts = 0;
  int64_t reply_room = 0;  // In tokens.
  int64_t prompt_room = 0;
  int64_t positions = 0;  // That a prompt and a reply may take together.
  int64_t micro_batches = 1;

  int64_t prompt_start(int64_t slot) const { return slot * prompt_room; }
  int64_t reply_start(int64_t slot) const { return prompt_start(prompts) + slot * reply_room; }
  int64_t places() const { return reply_start(replies); }

  // A micro-batch is one row, with a label for each of its replies.
  BatchShape batch() const {
    const int64_t labels = divide_up(replies, micro_batches);
    return {.rows = 1,
            .row_length = labels + std::min(kPromptTokensAtOnce, prompts * prompt_room),
            .most_pairs = 1,
            .most_labels = labels};
  }
};

}  // namespace lockstep

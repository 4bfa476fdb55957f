// A row is cut into blocks of tokens, and each block makes one contribution to a weight's gradient.
#pragma once

#include <algorithm>

#include "common/numerics.h"
#include "runtime/device/kernel_call.h"

namespace lockstep {

struct TokenSpan {
  int64_t row;
  int64_t first;
  int64_t count;
};

// Cuts each row's live tokens into spans of `size`, and a shorter one at the end.
template <typename Visit>
void for_each_span(const TensorView& view, int64_t size, Visit visit) {
  for (int64_t row = 0; row < view.rows(); ++row) {
    const int64_t tokens = view.live_tokens(row);
    for (int64_t first = 0; first < tokens; first += size) {
      visit(TokenSpan{row, first, std::min(size, tokens - first)});
    }
  }
}

// Visits the blocks of `view` that are not empty. Plans of format version 1 lack the attribute
// `block`, and theirs have `released_size` entries.
template <typename Visit>
void for_each_block(const KernelCall& call, const TensorView& view, int64_t released_size,
                    Visit visit) {
  if (!call.has("block") || view.live_by_block == nullptr) {
    for_each_span(view, call.has("block") ? call.integer("block") : released_size, visit);
    return;
  }
  const int64_t blocks = divide_up(view.shape[1], call.integer("block"));
  for (int64_t row = 0; row < view.rows(); ++row) {
    int64_t first = 0;
    for (const int32_t count : std::span(view.live_by_block + row * blocks, blocks)) {
      if (count > 0) {
        visit(TokenSpan{row, first, count});
      }
      first += count;
    }
  }
}

}  // namespace lockstep

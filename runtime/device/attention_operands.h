// What the attention kernels share on every device.
//
// Key k is seen by the queries q with k <= q < limits[k]. A token's position is the number of
// earlier keys that it sees. Those keys are at most two runs of the row: a shared prompt, and the
// token's own segment up to the token. So a row falls into segments, whose tokens have one prompt,
// and a new one starts at each token t with limits[t - 1] == t.
//
// The forward pass takes a query's keys in tiles of positions, not of places in the row. So a
// token's result does not depend on where its example lies, or on whether it shares its prompt.
#pragma once

#include <algorithm>
#include <cmath>

#include "runtime/device/everywhere.h"
#include "runtime/device/kernel_call.h"

namespace lockstep {

struct Segment {
  int32_t begin = 0;
  int32_t prompt_begin = 0;
  int32_t prompt_size = 0;

  LOCKSTEP_EVERYWHERE int position_of(int token) const { return prompt_size + token - begin; }
  LOCKSTEP_EVERYWHERE int token_at(int position) const {
    return position < prompt_size ? prompt_begin + position : begin + position - prompt_size;
  }
};

// A token of a sampler, for which the cache stands in for the row.
struct CachePlace {
  Segment segment;
  int32_t place = 0;
};

// A score is query · key × scale, and with a cap, cap × tanh(that / cap). A query sees a key only
// if their positions differ by less than `window`.
struct ScoreRule {
  static constexpr int32_t kNoWindow = 1 << 30;

  explicit ScoreRule(const KernelCall& call)
      : scale(static_cast<float>(call.has("scale") ? call.number("scale")
                                                   : 1 / std::sqrt(call.number("head_size")))),
        cap(call.has("cap") ? static_cast<float>(call.number("cap")) : 0),
        window(call.has("window")
                   ? static_cast<int32_t>(std::fmin(call.number("window"), kNoWindow))
                   : kNoWindow) {}

  float scale;
  float cap;  // Zero if there is none.
  int32_t window;
};

// Either the queries or the keys are all there.
inline int64_t tokens_in_row(const KernelCall& call, int64_t row) {
  return std::max(call.inputs[0].live_tokens(row), call.inputs[1].live_tokens(row));
}

// The place in the row of the first token of a query or key tensor. A context rank may have only
// some blocks of those that get results. Otherwise, queries that are fewer than the keys are the
// row's last tokens.
inline int64_t offset_in_row(const KernelCall& call, const TensorView& tensor, int64_t row) {
  return tensor.first_token.value_or(tokens_in_row(call, row) - tensor.live_tokens(row));
}

}  // namespace lockstep

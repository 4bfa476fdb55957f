// What the head's kernels share on every device.
#pragma once

#include <algorithm>
#include <cmath>

#include "common/numerics.h"
#include "runtime/device/blocks.h"
#include "runtime/device/everywhere.h"
#include "runtime/device/kernel_call.h"
#include "runtime/device/operand.h"

namespace lockstep {

// Of one token's logits in one grain.
struct HeadStatistics {
  float maximum;
  float total;        // Of exp(logit - maximum).
  float label_logit;  // Zero in every grain but the label's.
};
static_assert(sizeof(HeadStatistics) == kHeadStatistics * sizeof(float));

// Returns 1 if no logit is larger than the label's, else 0.
LOCKSTEP_EVERYWHERE inline float find_log_prob(const HeadStatistics* parts, int64_t grains,
                                               float& log_prob, float& normalizer) {
  double maximum = parts[0].maximum;
  for (int64_t grain = 1; grain < grains; ++grain) {
    maximum = parts[grain].maximum > maximum ? parts[grain].maximum : maximum;
  }
  double total = 0;
  double label_logit = 0;
  for (int64_t grain = 0; grain < grains; ++grain) {
    total += parts[grain].total * std::exp(parts[grain].maximum - maximum);
    label_logit += parts[grain].label_logit;
  }
  const double log_total = maximum + std::log(total);
  log_prob = static_cast<float>(label_logit - log_total);
  normalizer = static_cast<float>(log_total);
  return label_logit >= maximum ? 1 : 0;
}

// A logit is hidden · weight; with a cap, cap × tanh(that / cap); and then over the temperature.
struct LogitRule {
  explicit LogitRule(const KernelCall& call)
      : cap(call.has("cap") ? static_cast<float>(call.number("cap")) : 0),
        inverse_temperature(
            call.has("temperature") ? static_cast<float>(1 / call.number("temperature")) : 1) {}

  // What is left to multiply a product by, once any cap's tanh is taken of it.
  LOCKSTEP_EVERYWHERE float scale() const { return (cap > 0 ? cap : 1) * inverse_temperature; }

  float cap;  // Zero if there is none.
  float inverse_temperature;
};

// The part of the vocabulary that a call has `entries` for.
struct VocabularyShard {
  VocabularyShard(const KernelCall& call, int64_t entries)
      : grains(call.integer("grains")),
        grain_size(entries / grains),
        first_entry(call.shard_index * entries),
        real_entries(call.integer("vocabulary") - first_entry) {}

  // Where the grain's entries end in this shard, without the padding.
  int64_t grain_end(int64_t grain) const {
    return std::min((grain + 1) * grain_size, real_entries);
  }

  int64_t grains;
  int64_t grain_size;
  int64_t first_entry;
  int64_t real_entries;
};

struct Head : VocabularyShard {
  explicit Head(const KernelCall& call)
      : VocabularyShard(call, call.inputs[1].shape[0]),
        hidden(call.inputs[0]),
        weight(call.inputs[1]),
        labels(call.inputs[2]),
        width(hidden.width()) {}

  Operand entries_from(int64_t index) const { return weight_rows(weight).from(index, 0); }

  const TensorView& hidden;
  const TensorView& weight;
  const TensorView& labels;
  int64_t width;
};

// Each block makes one contribution to the weight's gradient.
template <typename Visit>
void for_each_head_block(const KernelCall& call, Visit visit) {
  for_each_block(call, call.inputs[0], kHeadChunkTokens, visit);
}

}  // namespace lockstep

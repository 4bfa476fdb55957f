// The tensors through which DPO rows reach a step.
//
// A pair lies in its row as: the prompt, the chosen reply without its last token, the prompt's last
// token again, and the rejected reply without its last token. So each position has at most one
// label, and a reply's labels are consecutive.
#pragma once

#include <span>

#include "runtime/data/preference_data.h"
#include "runtime/train/engine.h"

namespace lockstep {

// All are int32 but the last two.
namespace batch_names {

// [rows]
inline constexpr char kTokenCounts[] = "tokens";
inline constexpr char kLabelCounts[] = "labels";
inline constexpr char kPairCounts[] = "pairs";
// [rows, row length], live up to kTokenCounts.
inline constexpr char kTokenIds[] = "token_ids";
inline constexpr char kPositions[] = "positions";
inline constexpr char kKeyLimits[] = "key_limits";  // The first query that cannot see the key.
// [rows, row length], live up to kLabelCounts.
inline constexpr char kLabelPlaces[] = "label_places";  // Which token of the row predicts it.
inline constexpr char kLabelIds[] = "label_ids";
// [rows, most pairs, 2], live up to kPairCounts: where a reply's labels begin and end.
inline constexpr char kChosenRanges[] = "chosen_ranges";
inline constexpr char kRejectedRanges[] = "rejected_ranges";
// Scalars, from the counts of the whole step.
inline constexpr char kPairWeight[] = "pair_weight";
inline constexpr char kPairsPerChosenToken[] = "pairs_per_chosen_token";

}  // namespace batch_names

struct BatchShape {
  int64_t rows = 0;  // On one rank.
  int64_t row_length = 0;
  int64_t most_pairs = 0;  // In one row.
};

BatchShape batch_shape(const Job& job, const Layout& layout);

// Of a whole step, whatever its layout.
struct StepCounts {
  int64_t rows = 0;  // That are not empty.
  int64_t tokens = 0;
  int64_t head_chunks = 0;
  int64_t pairs = 0;
  int64_t chosen_tokens = 0;
};

// A null row is an empty one.
using RowList = std::span<const PreferenceRow* const>;

StepCounts count_step(RowList rows);

MicroBatch make_micro_batch(RowList rows, const BatchShape& shape, const StepCounts& counts);

}  // namespace lockstep

// The tensors through which rows reach a step.
//
// Examples lie side by side in their row, each blind to the others.
// A pair lies in its row as: the prompt, the chosen reply without its last token, the prompt's last
// token again, and the rejected reply without its last token. So each position has at most one
// label, and a reply's labels are consecutive.
#pragma once

#include <span>

#include "runtime/data/dataset.h"
#include "runtime/train/engine.h"

namespace lockstep {

// All are int32 unless they say otherwise.
namespace batch_names {

// [rows]
inline constexpr char kTokenCounts[] = "tokens";
inline constexpr char kLabelCounts[] = "labels";
inline constexpr char kPairCounts[] = "pairs";
inline constexpr char kFilledCounts[] = "filled";  // 1 for a row that has pairs, else 0.
// [rows, blocks]: how many of the labels belong to the tokens of each block.
inline constexpr char kLabelsByBlock[] = "labels_by_block";
// [rows, row length], live up to kTokenCounts.
inline constexpr char kTokenIds[] = "token_ids";
inline constexpr char kPositions[] = "positions";
inline constexpr char kKeyLimits[] = "key_limits";  // The first query that cannot see the key.
// [rows, row length], live up to kLabelCounts.
inline constexpr char kLabelPlaces[] = "label_places";  // Which token of the row predicts it.
inline constexpr char kLabelIds[] = "label_ids";
// [rows, row length], live up to kTokenCounts: a random word for each token, or 0 for no dropout.
inline constexpr char kNoise[] = "noise";
// [rows, most pairs, 2], live up to kPairCounts: where a reply's labels begin and end.
inline constexpr char kChosenRanges[] = "chosen_ranges";
inline constexpr char kRejectedRanges[] = "rejected_ranges";
// [rows, 1, 2], live up to kFilledCounts: the range of all of the row's pairs.
inline constexpr char kPairRange[] = "pair_range";
// Before the name of a count, of tokens, of labels or of ranges: the same for DPO's reference
// model, where a row that it has seen before is empty. See reference_cache.h.
inline constexpr char kOfReference[] = "reference_";
// [rows, most pairs], live up to kPairCounts. The reference's float32 values for such a row, and
// else zeros; and where in the step's output to record them, or -1.
inline constexpr char kKnownChosen[] = "known_chosen";
inline constexpr char kKnownRejected[] = "known_rejected";
inline constexpr char kRecordPlaces[] = "record_places";
// Float32 scalars, from the counts of the whole step.
inline constexpr char kLabelWeight[] = "label_weight";
inline constexpr char kPairWeight[] = "pair_weight";
inline constexpr char kPairsPerChosenToken[] = "pairs_per_chosen_token";

}  // namespace batch_names

inline constexpr int64_t kWholeRow = INT32_MAX;

struct BatchShape {
  int64_t rows = 0;  // On one rank.
  int64_t row_length = 0;
  int64_t most_pairs = 0;     // In one row.
  int64_t block = kWholeRow;  // Tokens.
};

BatchShape batch_shape(const Job& job, const Layout& layout);

// Of a whole step, whatever its layout.
struct StepCounts {
  int64_t rows = 0;  // That are not empty.
  int64_t tokens = 0;
  int64_t head_chunks = 0;
  int64_t pairs = 0;
  int64_t chosen_tokens = 0;
  int64_t examples = 0;
  int64_t labels = 0;
  int64_t blocks = 0;  // That have tokens. No more than these have labels.

  void add(const Row& row, int64_t block = kWholeRow);
  double mean_of(const MetricSum& metric) const;
};

using RowList = std::span<const Row>;

// A negative index gives an empty row.
absl::StatusOr<std::vector<Row>> read_rows(const Dataset& dataset,
                                           const std::vector<int64_t>& indices);

StepCounts count_step(RowList rows, int64_t block = kWholeRow);

MicroBatch make_micro_batch(RowList rows, const BatchShape& shape, const StepCounts& counts);

// An order of the step's rows in which the data ranks get about as many tokens each, so that none
// waits long for another. Exact sums do not depend on who adds which row.
std::vector<int64_t> deal_rows(RowList rows, int64_t data_ranks, int64_t micro_batch);

struct RowReference {
  std::span<const PairOfFloats> known;  // Chosen and rejected, for all of the row's pairs or none.
  int32_t first_place = -1;
};

// The defaults are those of an evaluation.
struct TrainingStep {
  int64_t number = 0;  // From 1. Zero turns dropout off.
  float loss_scale = 1;
  std::span<const RowReference> references;  // For each of the step's rows, if not empty.
  std::span<const int64_t> order;  // From deal_rows. If it is empty, rows stay in their order.
  std::span<const int32_t> fraction_bits;  // See GradientScales.
  float least_norm = 0;
};

// Each micro-batch takes the next rows of the step's order, and each data rank its part of those.
MicroBatch micro_batch_of(const Program& program, RowList rows, const StepCounts& counts, int rank,
                          int64_t index, const TrainingStep& step = {});

}  // namespace lockstep

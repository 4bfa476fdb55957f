// The tensors through which rows reach a step.
//
// Examples lie side by side in their row, each blind to the others.
// A pair lies in its row as: the prompt, the chosen reply without its last token, the prompt's last
// token again, and the rejected reply without its last token. So each position has at most one
// label, and a reply's labels are consecutive. A group lies there in the same way, with more
// replies.
#pragma once

#include <cstdint>

namespace lockstep {

// All are int32 unless they say otherwise.
namespace batch_names {

// [rows]
inline constexpr char kTokenCounts[] = "tokens";
inline constexpr char kLabelCounts[] = "labels";
inline constexpr char kPairCounts[] = "pairs";
inline constexpr char kFilledCounts[] = "filled";  // 1 for a row that has pairs, else 0.
// After the name of the count of tokens or of labels, [rows, blocks]: how many of them belong to
// each block.
inline constexpr char kByBlock[] = "_by_block";
// [rows, row length], live up to kTokenCounts.
inline constexpr char kTokenIds[] = "token_ids";
inline constexpr char kPositions[] = "positions";
inline constexpr char kKeyLimits[] = "key_limits";      // The first query that cannot see the key.
inline constexpr char kExampleEnds[] = "example_ends";  // The token after its example or pair.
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
// model, where a row that it has seen before is empty. See runtime/train/reference_cache.h.
inline constexpr char kOfReference[] = "reference_";
// [rows, most pairs], live up to kPairCounts. The reference's float32 values for such a row, and
// else zeros; and where in the step's output to record them, or -1.
inline constexpr char kKnownChosen[] = "known_chosen";
inline constexpr char kKnownRejected[] = "known_rejected";
inline constexpr char kRecordPlaces[] = "record_places";
// Of groups, [rows, row length], live up to kLabelCounts. The float32 advantage of the label's
// reply and its log-probability as it was sampled; and where in the step's output to record it, or
// -1.
inline constexpr char kAdvantages[] = "advantages";
inline constexpr char kSampledLogProbs[] = "sampled_log_probs";
inline constexpr char kLabelRecords[] = "label_records";
// Of a sampler: a CachePlace for each token, and two random words for each label.
inline constexpr char kCachePlaces[] = "cache_places";
inline constexpr char kRandomWords[] = "random_words";
// Float32 scalars, from the counts of the whole step.
inline constexpr char kLabelWeight[] = "label_weight";
inline constexpr char kPairWeight[] = "pair_weight";
inline constexpr char kPairsPerChosenToken[] = "pairs_per_chosen_token";
inline constexpr char kExampleWeight[] = "example_weight";
// No input, but what a metric may be the mean over. A pair is one example.
inline constexpr char kExamples[] = "examples";

}  // namespace batch_names

inline constexpr int64_t kWholeRow = INT32_MAX;

struct BatchShape {
  int64_t rows = 0;  // On one rank.
  int64_t row_length = 0;
  int64_t most_pairs = 0;     // In one row.
  int64_t block = kWholeRow;  // Tokens.
  // Of `row_length`: room past the job's longest row, so that context ranks get whole blocks.
  int64_t filling = 0;
  int64_t most_labels = 0;  // In one row, if they are fewer than its tokens.

  int64_t label_room() const { return most_labels > 0 ? most_labels : row_length; }
};

}  // namespace lockstep

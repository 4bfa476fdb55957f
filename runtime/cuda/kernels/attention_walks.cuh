// Which tiles pass by a block of attention, and in which order.
//
// A block owns some tokens of one head, as queries or as keys, so no two blocks write one element.
// A tile that a token does not see leaves its sums as they are. So a walk may visit more tiles than
// it must, and the number of tokens that a block owns changes no bit.
#pragma once

#include "runtime/cuda/kernels/attention.h"
#include "runtime/cuda/kernels/launch.cuh"

namespace lockstep::cuda {

// The earliest key that `query`, which lies in `segment`, has in its window.
__device__ __forceinline__ int first_key_of(Segment segment, int query, int window) {
  return segment.token_at(larger(segment.position_of(query) - window + 1, 0));
}

// The queries that a block owns. Late queries have the most work, and come first.
struct QueryTask {
  __host__ __device__ static int count(const AttentionRule& rule, const AttentionRow& row,
                                       int size) {
    return static_cast<int>(divide_up(row.owned, size)) * rule.heads;
  }

  __device__ __forceinline__ QueryTask(const AttentionRule& rule, const AttentionRow& row, int size,
                                       int index)
      : head(index % rule.heads),
        key_head(head / (rule.heads / rule.key_heads)),
        first(row.first_owned + ((row.owned - 1) / size - index / rule.heads) * size),
        end(smaller(first + size, row.tokens)) {}

  int head;
  int key_head;
  int first;
  int end;
};

// The keys that a block owns, early ones first, and the query heads that it sums over. Of a head
// of over 128 features a block finds half, as the registers hold no more.
template <int kHead>
struct KeyTask {
  static constexpr int kFeatures = smaller(kHead, 128);
  static constexpr int kParts = kHead / kFeatures;

  __host__ __device__ static int count(const AttentionRule& rule, const AttentionRow& row,
                                       int size) {
    return static_cast<int>(divide_up(row.owned, size)) * rule.key_heads * rule.grains * kParts;
  }

  __device__ __forceinline__ KeyTask(const AttentionRule& rule, const AttentionRow& row, int size,
                                     int index)
      : first_feature(index % kParts * kFeatures) {
    const int share = index / kParts % (rule.key_heads * rule.grains);
    const int skipped = index / kParts / (rule.key_heads * rule.grains) * size;
    key_head = share / rule.grains;
    head_count = rule.heads / rule.key_heads / rule.grains;
    first_head = share * head_count;
    first = row.first_owned + skipped;
    end = smaller(first + size, row.first_owned + row.owned);
    first_result = share % rule.grains * row.grain_stride + skipped;
  }

  int first_feature;
  int key_head;
  int first_head;
  int head_count;
  int first;
  int end;
  int first_result;
};

// The forward pass: for each segment that the queries lie in, its tiles of kKeys positions.
template <int kKeys>
class PositionWalk {
 public:
  __device__ __forceinline__ PositionWalk(const AttentionRule& rule, const AttentionRow& row,
                                          const QueryTask& task)
      : segments_(row.segments), window_(rule.scores.window), first_query_(task.first) {
    enter(task.end - 1);
  }

  __device__ __forceinline__ bool is_done() const { return last_position_ < 0; }
  __device__ __forceinline__ void advance() {
    position += kKeys;
    if (position > last_position_) {
      enter(segment.begin - 1);
    }
  }

  // False for the one tile in which a shared prompt ends.
  __device__ __forceinline__ bool is_one_run() const {
    return position >= segment.prompt_size || position + kKeys <= segment.prompt_size;
  }
  __device__ __forceinline__ int key(int index) const { return segment.token_at(position + index); }

  Segment segment;
  int position = 0;

 private:
  __device__ __forceinline__ void enter(int last_query) {
    last_position_ = -1;
    if (last_query >= first_query_) {
      segment = segments_[last_query];
      last_position_ = segment.position_of(last_query);
      const int earliest = segment.position_of(larger(first_query_, segment.begin)) - window_ + 1;
      position = larger(earliest, 0) / kKeys * kKeys;
    }
  }

  const Segment* segments_;
  int window_;
  int first_query_;
  int last_position_ = -1;
};

// The gradient of the queries: tiles of kKeys that are anchored in the row. It skips the keys
// between the first query's prompt and its segment, which no later query sees either.
template <int kKeys>
class KeyWalk {
 public:
  __device__ __forceinline__ KeyWalk(const AttentionRule& rule, const AttentionRow& row,
                                     const QueryTask& task)
      : end_(task.end) {
    const Segment segment = row.segments[task.first];
    const bool is_one_segment = row.segments[task.end - 1].begin == segment.begin;
    first = (is_one_segment ? first_key_of(segment, task.first, rule.scores.window)
                            : segment.prompt_begin) /
            kKeys * kKeys;
    gap_begin_ = segment.prompt_begin + segment.prompt_size;
    after_gap_ = segment.begin / kKeys * kKeys;
  }

  __device__ __forceinline__ bool is_done() const { return first >= end_; }
  __device__ __forceinline__ void advance() {
    first += kKeys;
    first = first >= gap_begin_ ? larger(first, after_gap_) : first;
  }

  int first;

 private:
  int end_;
  int gap_begin_;
  int after_gap_;
};

// The gradients of keys and values: for each query head, tiles of kQueries that are anchored in the
// row. A whole warp walks together.
template <int kQueries>
class QueryWalk {
 public:
  template <typename Task>
  __device__ __forceinline__ QueryWalk(const AttentionRule& rule, const AttentionRow& row,
                                       const Task& task)
      : head(task.first_head),
        first(task.first),
        rule_(&rule),
        row_(&row),
        first_key_(task.first),
        end_key_(task.end),
        end_head_(task.first_head + task.head_count) {
    for (int key = task.first + lane_index(); key < task.end; key += kWarpSize) {
      end_ = larger(end_, row.limits[key]);
    }
    end_ = same_in_warp(smaller(largest_in_warp(end_), row.tokens));
  }

  __device__ __forceinline__ bool is_done() const { return head == end_head_; }
  __device__ __forceinline__ void advance() {
    first += kQueries;
    // If a query's window has left the keys behind, so has that of each query that sees it.
    const int window = rule_->scores.window;
    if (first - end_key_ >= window && first < end_) {
      const bool is_behind = first_key_of(row_->segments[first], first, window) >= end_key_;
      const int next = is_behind ? row_->limits[first] : first;
      first = same_in_warp(next >= end_ ? end_ : next / kQueries * kQueries);
    }
    if (first >= end_) {
      first = first_key_;
      ++head;
    }
  }

  int head;
  int first;

 private:
  const AttentionRule* rule_;
  const AttentionRow* row_;
  int first_key_;
  int end_key_;
  int end_head_;
  int end_ = 0;
};

}  // namespace lockstep::cuda

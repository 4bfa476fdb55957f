// What happens between attention's products. A warp owns 16 tokens, and a lane two of them. The
// reference kernels and Hopper's both run this code, and so give the same bits.
#pragma once

#include <cfloat>

#include "runtime/cuda/kernels/attention_walks.cuh"
#include "runtime/cuda/kernels/warp_sums.cuh"

namespace lockstep::cuda {

__device__ __forceinline__ int64_t offset_of(const AttentionRule& rule, int token, int head,
                                             int head_count) {
  return (int64_t{token} * head_count + head) * rule.head_size;
}

// With a cap, a product becomes its tanh. AttentionRule::exponent_scale has the rest.
template <typename Element, typename Scores>
__device__ __forceinline__ void apply_cap(Scores& scores, const ScoreRule& rule) {
  if (rule.cap > 0) {
    const float factor = rule.scale / rule.cap;
    scores.for_each([&](Place, float& score) {
      score = sizeof(Element) == 2 ? rough_hyperbolic_tangent(score * factor)
                                   : hyperbolic_tangent(score * factor);
    });
  }
}

// The softmax of the lane's two queries, a tile of positions at a time.
template <typename Element>
class RunningSoftmax {
 public:
  // Rows past the end stand in for the last query, and are never stored.
  __device__ __forceinline__ RunningSoftmax(const AttentionRow& row, int warp_query)
      : query_(warp_query + lane_index() / 4) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = smaller(query(half), row.tokens - 1);
      begin_[half] = row.segments[token].begin;
      position_[half] = row.segments[token].position_of(token);
    }
  }

  __device__ __forceinline__ int query(int half) const { return query_ + 8 * half; }

  // Leaves exp(score - the maximum so far) in `scores`.
  template <int kKeys>
  __device__ __forceinline__ void take(WarpSums<16, kKeys>& scores, const AttentionRule& rule,
                                       const PositionWalk<kKeys>& tile) {
    apply_cap<Element>(scores, rule.scores);
    mask(scores, rule.scores.window, tile);
    float largest[] = {-INFINITY, -INFINITY};
    scores.for_each([&](Place place, const float& score) {
      largest[place.half()] = fmaxf(largest[place.half()], score);
    });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float earlier = maximum_[half];
      maximum_[half] = fmaxf(earlier, maximum_over_lanes<4>(largest[half]) * rule.exponent_scale);
      correction_[half] = power_of_two(earlier - maximum_[half]);
      total_[half] *= correction_[half];
    }
    scores.for_each([&](Place place, float& score) {
      score = power_of_two(fmaf(score, rule.exponent_scale, -maximum_[place.half()]));
      total_[place.half()] += score;
    });
  }

  // Brings the output so far to the maximum of the last tile.
  template <typename Features>
  __device__ __forceinline__ void correct(Features& output) const {
    output.for_each([&](Place place, float& sum) { sum *= correction_[place.half()]; });
  }

  // Divides the output by the total, and stores the normalizers.
  template <typename Features>
  __device__ __forceinline__ void finish(Features& output, const AttentionRule& rule,
                                         const AttentionRow& row, int head) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float total = sum_over_lanes<4>(total_[half]);
      if (query(half) < row.tokens && lane_index() % 4 == 0) {
        row.normalizers[int64_t{query(half) - row.first_owned} * rule.heads + head] =
            fmaf(maximum_[half], kLn2, logf(total));
      }
      correction_[half] = reciprocal(total);
    }
    correct(output);
  }

 private:
  template <int kKeys>
  __device__ __forceinline__ void mask(WarpSums<16, kKeys>& scores, int window,
                                       const PositionWalk<kKeys>& tile) const {
    int last[2];  // The tile's last column that the query sees.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      last[half] = begin_[half] == tile.segment.begin ? position_[half] - tile.position : -1;
    }
    if (smaller(last[0], last[1]) < kKeys - 1 || larger(last[0], last[1]) >= window) {
      last[0] -= Place::first_column();
      last[1] -= Place::first_column();
      scores.for_each([&](Place place, float& score) {
        // As an unsigned number, the distance to a later key is past any window.
        const unsigned distance = last[place.half()] - place.columns_on();
        score = distance < static_cast<unsigned>(window) ? score : -INFINITY;
      });
    }
  }

  int query_;
  int begin_[2];
  int position_[2];
  float maximum_[2] = {-FLT_MAX, -FLT_MAX};  // Of the exponents of two.
  float total_[2] = {0, 0};                  // Of this lane's columns.
  float correction_[2] = {1, 1};
};

// Turns masked scores into probabilities, and their gradients into those of the products.
// normalizer(place) and delta(place) are those of the element's query.
template <typename Scores, typename Normalizer, typename Delta>
__device__ __forceinline__ void find_score_gradients(Scores& scores, Scores& gradients,
                                                     const AttentionRule& rule,
                                                     Normalizer normalizer, Delta delta) {
  const float scale = rule.scores.scale;
  gradients.for_each([&](Place place, float& gradient) {
    gradient = fmaf(gradient, scale, -delta(place) * scale);
  });
  if (rule.scores.cap > 0) {
    gradients.for_each([&](Place place, float& gradient) {
      gradient *= fmaxf(fmaf(-scores[place], scores[place], 1), 0);
    });
  }
  scores.for_each([&](Place place, float& score) {
    score = power_of_two(fmaf(score, rule.exponent_scale, -normalizer(place) * kLog2E));
    gradients[place] *= score;
  });
}

// The lane's two queries in the backward pass.
template <typename Element>
class OwnedQueries {
 public:
  // Stores the deltas too.
  __device__ __forceinline__ OwnedQueries(const AttentionRule& rule, const AttentionRow& row,
                                          int warp_query, int head)
      : query_(warp_query + lane_index() / 4) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = smaller(query(half), row.tokens - 1);
      const int64_t index = int64_t{token} * rule.heads + head;
      normalizer_[half] = row.normalizers[index];
      delta_[half] = find_delta(rule, row, index * rule.head_size);
      if (query(half) < row.tokens && lane_index() % 4 == 0) {
        row.deltas[index] = delta_[half];
      }
      const Segment segment = row.segments[token];
      first_key_ = larger(first_key_, first_key_of(segment, token, rule.scores.window));
      if (segment.prompt_size > 0) {
        gap_begin_ = smaller(gap_begin_, segment.prompt_begin + segment.prompt_size);
        gap_end_ = larger(gap_end_, segment.begin);
      }
    }
  }

  __device__ __forceinline__ int query(int half) const { return query_ + 8 * half; }

  template <int kKeys>
  __device__ __forceinline__ void take(WarpSums<16, kKeys>& scores, WarpSums<16, kKeys>& gradients,
                                       const AttentionRule& rule, const AttentionRow& row,
                                       int first) const {
    apply_cap<Element>(scores, rule.scores);
    if (first < first_key_ || first + kKeys - 1 > query_ ||
        (first + kKeys > gap_begin_ && first < gap_end_)) {
      mask(scores, rule, row, first + Place::first_column());
    }
    find_score_gradients(
        scores, gradients, rule, [&](Place place) { return normalizer_[place.half()]; },
        [&](Place place) { return delta_[place.half()]; });
  }

 private:
  // A query's output · its gradient, from the four lanes that share the query.
  __device__ __forceinline__ static float find_delta(const AttentionRule& rule,
                                                     const AttentionRow& row, int64_t offset) {
    const Element* output = reinterpret_cast<const Element*>(row.output) + offset;
    const Element* gradient = reinterpret_cast<const Element*>(row.gradient) + offset;
    float delta = 0;
    for (int first = lane_index() % 4 * kPackSize; first < rule.head_size; first += 4 * kPackSize) {
      const int count = pack_count(first, rule.head_size);
      const Pack left = converted<float>(load_pack(output + first, count));
      const Pack right = converted<float>(load_pack(gradient + first, count));
      for_each_in_pack([&](int index) { delta = fmaf(left[index], right[index], delta); });
    }
    return sum_over_lanes<4>(delta);
  }

  template <typename Scores>
  __device__ __forceinline__ void mask(Scores& scores, const AttentionRule& rule,
                                       const AttentionRow& row, int lane_key) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int token = smaller(query(half), row.tokens - 1);
      const Segment segment = row.segments[token];
      const int first = first_key_of(segment, token, rule.scores.window) - lane_key;
      const int last = token - lane_key;
      const int gap_begin = segment.prompt_begin + segment.prompt_size - lane_key;
      const int gap_end = segment.begin - lane_key;
      scores.for_each([&](Place place, float& score) {
        const int key = place.columns_on();
        const bool is_seen = key >= first && key <= last && (key < gap_begin || key >= gap_end);
        score = place.half() != half || is_seen ? score : -INFINITY;
      });
    }
  }

  int query_;
  float normalizer_[2];
  float delta_[2];
  // Both queries see the keys from this one up to the first query, but perhaps not those in the
  // gap.
  int first_key_ = 0;
  int gap_begin_ = INT32_MAX;
  int gap_end_ = 0;
};

// Starts to copy the normalizers of kQueries queries, and then their deltas. `index` of `threads`
// is the calling thread's place among those that do so.
template <int kQueries>
__device__ __forceinline__ void copy_query_scalars(float* scalars, const AttentionRule& rule,
                                                   const AttentionRow& row,
                                                   const QueryWalk<kQueries>& tile, int index,
                                                   int threads) {
#pragma unroll 1
  for (; index < 2 * kQueries; index += threads) {
    const int query = tile.first + index % kQueries;
    const float* source = index < kQueries ? row.normalizers : row.deltas;
    const bool is_live = query < row.tokens;
    start_copy<sizeof(float)>(scalars + index,
                              is_live ? source + int64_t{query} * rule.heads + tile.head : source,
                              is_live ? sizeof(float) : 0);
  }
}

// The lane's two keys in the backward pass. The scores are transposed: a column is a query.
template <typename Element>
class OwnedKeys {
 public:
  __device__ __forceinline__ OwnedKeys(const AttentionRow& row, int warp_key)
      : key_(warp_key + lane_index() / 4) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      limit_[half] = key(half) < row.tokens ? smaller(row.limits[key(half)], row.tokens) : 0;
    }
  }

  __device__ __forceinline__ int key(int half) const { return key_ + 8 * half; }

  // A bit for each of the lane's scores in the tile, which is set if the query does not see the
  // key. It is found before the scores, while registers are free, and is zero for most tiles.
  template <int kQueries>
  __device__ __forceinline__ uint32_t find_hidden(const AttentionRule& rule,
                                                  const AttentionRow& row,
                                                  const QueryWalk<kQueries>& tile) const {
    static_assert(kQueries <= 64);
    const int end = tile.first + kQueries;
    // Two tokens' positions differ by no more than their places.
    const bool meets_window = end - key_ > rule.scores.window;
    uint32_t hidden = 0;
    if (tile.first < key(1) || end > smaller(limit_[0], limit_[1]) || meets_window) {
#pragma unroll 1
      for (int index = 0; index < kQueries / 4; ++index) {
        const int query = tile.first + Place{0, index / 2, index % 2}.column();
        const int earliest = meets_window && query < row.tokens
                                 ? first_key_of(row.segments[query], query, rule.scores.window)
                                 : 0;
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const bool is_seen = key(half) >= earliest && key(half) <= query && query < limit_[half];
          hidden |= (is_seen ? 0U : 1U) << (2 * index + half);
        }
      }
    }
    return hidden;
  }

  // `scalars` are those of copy_query_scalars().
  template <int kQueries>
  __device__ __forceinline__ static void take(WarpSums<16, kQueries>& scores,
                                              WarpSums<16, kQueries>& gradients,
                                              const AttentionRule& rule, uint32_t hidden,
                                              const float* scalars) {
    apply_cap<Element>(scores, rule.scores);
    if (hidden != 0) {
      scores.for_each([&](Place place, float& score) {
        const int bit = 4 * place.across + 2 * (place.slot % 2) + place.half();
        score = (hidden >> bit) % 2 == 1 ? -INFINITY : score;
      });
    }
    const auto* pairs = reinterpret_cast<const float2*>(scalars) + lane_index() % 4;
    const auto pick = [](float2 pair, Place place) {
      return place.slot % 2 == 0 ? pair.x : pair.y;
    };
    find_score_gradients(
        scores, gradients, rule, [&](Place place) { return pick(pairs[4 * place.across], place); },
        [&](Place place) { return pick(pairs[kQueries / 2 + 4 * place.across], place); });
  }

 private:
  int key_;
  int limit_[2];
};

}  // namespace lockstep::cuda

// How the reference attention kernels use shared memory. A block owns 64 tokens, 16 to a warp.
#pragma once

#include "runtime/cuda/kernels/attention_scores.cuh"
#include "runtime/cuda/kernels/warp_product.cuh"

namespace lockstep::cuda {

// What dropout multiplies a probability by.
__device__ __forceinline__ float kept(const AttentionRule& rule, const AttentionRow& row, int query,
                                      int head, int key) {
  return query < row.tokens
             ? rule.dropout.factor(
                   rule.dropout.seed(row.first_noise + query, rule.first_head + head), key)
             : 0;
}

// Multiplies each element by factor(place), which is zero or one other number. The choices are made
// in a rolled loop, as their hashes would make up most of a kernel's code.
template <typename Scores, typename Factor>
__device__ __forceinline__ void apply_dropout(Scores& scores, const AttentionRule& rule,
                                              Factor factor) {
  static_assert(Scores::kAcross * 4 <= 64);
  if (!rule.dropout.is_on()) {
    return;
  }
  uint64_t kept_bits = 0;
  float lift = 0;
#pragma unroll 1
  for (int index = 0; index < Scores::kAcross * 4; ++index) {
    const float own = factor(Place{0, index / 4, index % 4});
    kept_bits |= uint64_t{own > 0 ? 1U : 0U} << index;
    lift = fmaxf(lift, own);
  }
  scores.for_each([&](Place place, float& score) {
    score *= (kept_bits >> (4 * place.across + place.slot)) % 2 == 1 ? lift : 0;
  });
}

// kHead is the head size, padded with zeros. The owned tiles come first, and the passing ones
// follow.
template <typename Element, int kHead, int kOwnedTiles, int kPassingCount, int kPassingTiles>
struct AttentionTiles {
  static constexpr int kThreads = 128;
  static constexpr int kOwned = 64;

  using Owned = SharedTile<Element, kOwned, kHead>;
  using Passing = SharedTile<Element, kPassingCount, kHead>;
  using Scores = WarpSums<16, kPassingCount>;

  static constexpr int kTileBytes = kOwnedTiles * Owned::kBytes + kPassingTiles * Passing::kBytes;
  static constexpr int kBytes = std::max(kTileBytes, ResultTile<kOwned, kHead, kThreads>::kBytes);

  __device__ __forceinline__ static Owned owned(int index) { return Owned(index * Owned::kBytes); }
  __device__ __forceinline__ static Passing passing(int index) {
    return Passing(kOwnedTiles * Owned::kBytes + index * Passing::kBytes);
  }

  __device__ __forceinline__ static int warp_row() { return warp_index() * 16; }

  // One head of a tensor that has `head_count` of them and `tokens` tokens.
  struct Source {
    const std::byte* tensor;
    int tokens;
    int head;
    int head_count;
  };

  // Row r of the tile gets the token token_at(r).
  template <typename Tile, typename TokenAt>
  __device__ __forceinline__ static void gather(Tile tile, const AttentionRule& rule, Source source,
                                                TokenAt token_at) {
    tile.template fill<kThreads>(
        reinterpret_cast<const Element*>(source.tensor) + source.head * rule.head_size,
        source.head_count * rule.head_size, source.tokens, rule.head_size, token_at);
  }

  template <typename Tile>
  __device__ __forceinline__ static void fill(Tile tile, const AttentionRule& rule, Source source,
                                              int first) {
    gather(tile, rule, source, [&](int row) { return first + row; });
  }

  // The warp's owned tokens, each against every passing one.
  __device__ __forceinline__ static Scores dots(Owned own, Passing others) {
    Scores scores;
    add_product<kHead>(scores, factor_of<false>(own, warp_row()), factor_of<false>(others));
    return scores;
  }

  // `first` is the place of the block's first token and feature.
  template <int kFeatures>
  __device__ __forceinline__ static void store(WarpSums<16, kFeatures>& sums,
                                               const AttentionRule& rule, std::byte* result,
                                               int64_t first, int head_count, int tokens,
                                               int features) {
    const Array array(result, rule.result_type);
    ResultTile<kOwned, kFeatures, kThreads>::drain(
        sums, warp_row(), 0, tokens, features,
        [&](int token, int feature, int count, const Pack& pack) {
          array.store(first + offset_of(rule, token, 0, head_count) + feature, count, pack);
        });
  }
};

template <template <typename, int> typename Block>
void launch_by_head_size(Queue& queue, const AttentionRule& rule, const AttentionRow& row) {
  with_float_type(rule.type, [&](auto element) {
    using Element = decltype(element);
    const auto launch = [&]<int kHead>() {
      using Body = Block<Element, kHead>;
      launch_blocks(queue, Body::Task::count(rule, row, Body::Tiles::kOwned), Body{rule, row});
    };
    constexpr int kLeast = 128 / sizeof(Element);
    if (rule.head_size <= kLeast) {
      launch.template operator()<kLeast>();
    } else if (rule.head_size <= 64) {
      launch.template operator()<64>();
    } else if (rule.head_size <= 128) {
      launch.template operator()<128>();
    } else {
      launch.template operator()<256>();
    }
  });
}

}  // namespace lockstep::cuda

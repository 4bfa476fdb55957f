// What the three attention kernels share.
//
// A block owns 64 positions of one head, queries or keys, 16 to a warp. The other side passes by in
// tiles that are anchored in the row. So no two blocks write one element, and no sum depends on
// which other heads or rows the rank has.
#pragma once

#include "runtime/cuda/kernels/warp_product.cuh"
#include "runtime/device/dropout.h"

namespace lockstep::cuda {

// Of the limits in one tile of keys. A key past the row's end counts as a limit of zero.
struct LimitRange {
  int least;
  int most;
};

// One row of a call. A kernel leaves null what it does not use.
struct AttentionRow {
  const std::byte* query;
  const std::byte* key;
  const std::byte* value;
  const std::byte* gradient;  // Of the output.
  const int32_t* limits;
  const LimitRange* ranges;
  Array output;
  float* normalizers;
  float* deltas;
  Array results[2];
  int tokens;
  int heads;
  int key_heads;
  int head_size;
  float scale;
  DropoutRule dropout;
  int first_head;  // This shard's, among those of one device.

  // What dropout multiplies a probability by.
  __device__ __forceinline__ float kept(int query_index, int head, int key_index) const {
    return query_index < tokens
               ? dropout.factor(dropout.seed(query_index, first_head + head), key_index)
               : 0;
  }

  __device__ __forceinline__ bool sees(int query_index, int key_index) const {
    return key_index <= query_index && key_index < tokens && query_index < limits[key_index];
  }

  __device__ __forceinline__ int64_t offset(int token, int head, int head_count) const {
    return (int64_t{token} * head_count + head) * head_size;
  }
};

// kHead is the head size, padded with zeros.
template <typename Element, int kHead, int kPassingCount>
struct AttentionTiles {
  static constexpr int kThreads = 128;
  static constexpr int kOwned = 64;
  static constexpr int kPassing = kPassingCount;
  static constexpr int kStages = 2;

  using Owned = SharedTile<Element, kOwned, kHead>;
  using Passing = SharedTile<Element, kPassing, kHead>;
  using Scores = WarpSums<16, kPassing>;
  using Features = WarpSums<16, kHead>;

  // Each stage has two passing tiles, and the owned ones follow.
  __device__ __forceinline__ static Passing passing(int stage, int index) {
    return Passing((2 * stage + index) * Passing::kBytes);
  }
  __device__ __forceinline__ static Owned owned(int index) { return Owned(bytes_with(index)); }
  __host__ __device__ static constexpr int bytes_with(int owned_tiles) {
    return 2 * kStages * Passing::kBytes + owned_tiles * Owned::kBytes;
  }

  __device__ __forceinline__ static int warp_row() { return warp_index() * 16; }

  template <typename Tile>
  __device__ __forceinline__ static void fill(Tile tile, const AttentionRow& row,
                                              const std::byte* tensor, int first, int head,
                                              int head_count) {
    tile.template fill<kThreads>(
        reinterpret_cast<const Element*>(tensor) + row.offset(first, head, head_count),
        row.offset(1, 0, head_count), row.tokens - first, row.head_size);
  }

  // The warp's owned positions, each against every passing one.
  __device__ __forceinline__ static Scores dots(Owned own, Passing others) {
    Scores scores;
    add_product<kHead>(scores, factor_of<false>(own, warp_row()), factor_of<false>(others));
    return scores;
  }

  __device__ __forceinline__ static void store(Features& sums, const AttentionRow& row,
                                               const Array& result, int first, int head,
                                               int head_count) {
    using Results = ResultTile<kOwned, kHead, kThreads>;
    static_assert(Results::kBytes <= bytes_with(1));
    Results::drain(sums, warp_row(), 0, smaller(row.tokens - first, kOwned), row.head_size,
                   [&](int position, int feature, int count, const Pack& pack) {
                     result.store(row.offset(first + position, head, head_count) + feature, count,
                                  pack);
                   });
  }
};

// Walks through the tiles of keys that some query from `first_query` on sees.
template <typename Tiles>
class KeyCursor {
 public:
  __device__ __forceinline__ KeyCursor(const AttentionRow& row, int first_query)
      : row_(&row), first_query_(first_query) {
    advance();
  }

  __device__ __forceinline__ int first() const { return tile_ * Tiles::kPassing; }
  __device__ __forceinline__ bool is_done() const {
    return first() >= smaller(first_query_ + Tiles::kOwned, row_->tokens);
  }

  __device__ __forceinline__ void advance() {
    do {
      ++tile_;
    } while (!is_done() && row_->ranges[tile_].most <= first_query_);
  }

  __device__ __forceinline__ void load(int stage, int head) const {
    const int key_head = head / (row_->heads / row_->key_heads);
    Tiles::fill(Tiles::passing(stage, 0), *row_, row_->key, first(), key_head, row_->key_heads);
    Tiles::fill(Tiles::passing(stage, 1), *row_, row_->value, first(), key_head, row_->key_heads);
  }

  // Scaled, and minus infinity where a query does not see a key.
  __device__ __forceinline__ typename Tiles::Scores scores(int stage) const {
    typename Tiles::Scores result = Tiles::dots(Tiles::owned(0), Tiles::passing(stage, 0));
    const int query = first_query_ + Tiles::warp_row();
    result.for_each([&](Place /*place*/, float& score) { score *= row_->scale; });
    if (first() + Tiles::kPassing > query || row_->ranges[tile_].least < query + 16) {
      result.for_each([&](Place place, float& score) {
        score = row_->sees(query + place.row(), first() + place.column()) ? score : -INFINITY;
      });
    }
    return result;
  }

 private:
  const AttentionRow* row_;
  int first_query_;
  int tile_ = -1;
};

}  // namespace lockstep::cuda

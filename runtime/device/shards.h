// Where the shards of a dimension lie in the whole tensor.
//
// Each of n shards has room for 1/n of the dimension, rounded up, and the last ones end in zeros.
// Tokens are cut by each row's live length instead, so that a short row is shared evenly too.
// Context ranks get whole blocks, with however many live entries those have.
#pragma once

#include <algorithm>
#include <numeric>

#include "common/numerics.h"
#include "runtime/device/tensor_view.h"

namespace lockstep {

// Consecutive elements of the whole, of which each shard in turn has `share`, while they last.
struct CutRun {
  int64_t offset = 0;
  int64_t count = 0;
  int64_t share = 0;
  int64_t shard_offset = 0;  // Where a shard keeps its part of the run.
  // If set, each shard has its own number of entries of `width`, and `share` is the largest part.
  const int32_t* entries = nullptr;
  int64_t width = 1;

  int64_t offset_of(int64_t shard) const {
    return offset + (entries != nullptr ? std::reduce(entries, entries + shard) * width
                                        : std::min(shard * share, count));
  }
  int64_t count_of(int64_t shard) const { return offset_of(shard + 1) - offset_of(shard); }
};

// How many of a row's `live` tokens one shard has.
inline int64_t live_share(int64_t live, int64_t shard, int64_t shards) {
  return CutRun{.count = live, .share = divide_up(live, shards)}.count_of(shard);
}

// A run for each index of the dimensions before the one that is cut.
class ShardCut {
 public:
  ShardCut(const TensorView& whole, int64_t dimension, int64_t shards)
      : live_(dimension == 1 ? whole.live : nullptr),
        by_shard_(dimension == 1 ? whole.live_by_block : nullptr),
        runs_(element_count(Shape(whole.shape.begin(), whole.shape.begin() + dimension))),
        size_(whole.shape[dimension]),
        inner_(whole.elements() / runs_ / size_),
        shards_(shards) {}

  bool is_ragged() const { return live_ != nullptr; }
  int64_t run_count() const { return runs_; }

  CutRun run(int64_t index) const {
    const int64_t length = is_ragged() ? live_[index] : size_;
    const int32_t* entries = by_shard_ != nullptr ? by_shard_ + index * shards_ : nullptr;
    const int64_t share = entries != nullptr ? *std::max_element(entries, entries + shards_)
                                             : divide_up(length, shards_);
    return {index * size_ * inner_,
            length * inner_,
            share * inner_,
            index * divide_up(size_, shards_) * inner_,
            entries,
            inner_};
  }

 private:
  const int32_t* live_;
  const int32_t* by_shard_;
  int64_t runs_;
  int64_t size_;
  int64_t inner_;
  int64_t shards_;
};

}  // namespace lockstep

#pragma once

#include <list>
#include <memory>
#include <span>
#include <vector>

#include "runtime/device/tensor_view.h"

namespace lockstep {

// Gives views live counts of their own, for a transfer that is in flight while other micro-batches
// are uploaded. The views are valid for as long as this, or a copy of it, lives.
class PinnedCounts {
 public:
  // counts_of(view) returns a vector with a count for each row.
  template <typename CountsOf>
  PinnedCounts(std::span<TensorView> views, CountsOf counts_of) {
    for (TensorView& view : views) {
      view.live = view.live == nullptr ? nullptr : counts_->emplace_back(counts_of(view)).data();
    }
  }

 private:
  using Lists = std::list<std::vector<int32_t>>;
  std::shared_ptr<Lists> counts_ = std::make_shared<Lists>();
};

}  // namespace lockstep

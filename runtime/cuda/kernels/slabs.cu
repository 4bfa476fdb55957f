#include "runtime/cuda/kernels/packs.cuh"
#include "runtime/cuda/kernels/slabs.h"

namespace lockstep::cuda {
namespace {

// A warp takes a pack of the sum, and its lanes take the rows of totals in turn.
template <typename Total>
struct AddSlabs {
  __device__ __forceinline__ void operator()(int64_t pack) const {
    const int64_t first = pack * kPackSize;
    const int count = pack_count(first, width);
    PackOf<Total> own{};
    for (int64_t row = lane_index(); row < rows; row += kWarpSize) {
      own = own + load_pack(totals + row * width + first, count);
    }
    for_each_in_pack([&](int index) { own[index] = sum_over_lanes(own[index]); });
    if (lane_index() != 0) {
      return;
    }
    if constexpr (std::is_same_v<Total, float>) {
      sum.store(first, count, sum.load(first, count) + own);
    } else {
      store_pack(load_pack(sum.at<Total>(first), count) + own, count, sum.at<Total>(first));
    }
  }

  const Total* totals;
  int64_t rows;
  int64_t width;
  Array sum;
};

// A scalar has a total for each slab and feature, which would be far too many for one warp.
constexpr int64_t kMostRows = 4096;

template <typename Total>
void fold(Queue& queue, Total* totals, int64_t count, int64_t kept) {
  launch_threads(queue, kept, [=] __device__(int64_t item) {
    Total own = totals[item];
    for (int64_t other = item + kept; other < count; other += kept) {
      own += totals[other];
    }
    totals[item] = own;
  });
}

template <typename Total>
void add_slabs_of(Queue& queue, Total* totals, int64_t count, const TensorView& sum) {
  const int64_t width = sum.elements();
  const int64_t rows = std::min(count / width, kMostRows);
  if (rows * width < count) {
    fold(queue, totals, count, rows * width);
  }
  launch_warps(queue, divide_up(width, kPackSize),
               AddSlabs<Total>{totals, rows, width, Array(sum)});
}

}  // namespace

void find_limits(Queue& queue, const GradientRule& rule, generated::Limits* limits) {
  launch_threads(queue, 1,
                 [=] __device__(int64_t /*item*/) { *limits = {rule.scale(), rule.limit()}; });
}

void add_slabs(Queue& queue, void* totals, int64_t count, const TensorView& sum) {
  if (sum.type == ElementType::kInt64) {
    add_slabs_of(queue, static_cast<int64_t*>(totals), count, sum);
  } else {
    add_slabs_of(queue, static_cast<float*>(totals), count, sum);
  }
}

}  // namespace lockstep::cuda

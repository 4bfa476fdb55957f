// Takes the place of this folder in a build without CUTLASS.
#include "runtime/cuda/kernels/hopper/hopper.h"

namespace lockstep::cuda {

std::vector<TileVariant> tile_variants() { return {}; }

namespace hopper {

constexpr char kAbsent[] = "the Hopper kernels were not built";

bool is_built() { return false; }

bool takes(const Product& /*product*/) { return false; }
void multiply(Queue& queue, std::span<const Product> /*products*/) { queue.fail(kAbsent); }

bool takes(const AttentionRule& /*rule*/, std::span<const AttentionRow> /*rows*/) { return false; }
void attend(Queue& queue, AttentionPass /*pass*/, const AttentionRule& /*rule*/,
            std::span<const AttentionRow> /*rows*/) {
  queue.fail(kAbsent);
}

}  // namespace hopper
}  // namespace lockstep::cuda

// Collectives made of exchanges and kernels, so that every transport gives the same bits.
#pragma once

#include <vector>

#include "runtime/transport/mesh.h"
#include "runtime/transport/transport.h"

namespace lockstep {

// Each runs on the communication stream, after the compute stream's earlier work and before its
// later work.
class Collectives {
 public:
  Collectives(Device& device, Transport& transport) : device_(device), transport_(transport) {}

  // Sums the live elements in place: an all-to-all, the top of the tree, and an all-gather.
  // Needs reduction_workspace_bytes().
  absl::Status all_reduce(const RankGroup& group, const TensorView& tensor,
                          std::span<std::byte> workspace);

  // Joins the ranks' shards along `dimension`. Needs as much workspace as `result` takes.
  absl::Status all_gather(const RankGroup& group, const TensorView& shard, int64_t dimension,
                          const TensorView& result, std::span<std::byte> workspace);

 private:
  absl::Status reduce_piece(const RankGroup& group, ElementType type, std::byte* piece,
                            int64_t count, std::byte* workspace);
  absl::Status order(Stream earlier, Stream later);

  Device& device_;
  Transport& transport_;
  // Kept between calls, so that a step allocates nothing.
  std::vector<Transfer> own_;
  std::vector<Transfer> others_;
  KernelCall sum_ = {.kernel = "sum_shards", .inputs = {{}}, .outputs = {{}}};
  KernelCall concatenate_ = {.kernel = "concatenate_shards",
                             .inputs = {{}},
                             .outputs = {{}},
                             .attributes = {{"dimension", 0}}};
};

}  // namespace lockstep

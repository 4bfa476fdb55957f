// What a CPU kernel runs on: threads, their scratch memory and an instruction set.
#pragma once

#include <memory>
#include <vector>

#include "common/numerics.h"
#include "runtime/cpu/floats.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/device/tensor_view.h"

namespace lockstep::cpu {

inline constexpr int64_t kMaxBlockRows = 768;
// The most subtrees that wait for a neighbour, plus the grain in progress.
inline constexpr int kMaxTreeLevels = std::bit_width(static_cast<uint64_t>(kMaxGrains));

// Cache blocks for one thread. Their size depends on no tensor, so they are not in the arena.
struct alignas(64) Scratch {
  float panels[kMaxBlockDepth * kMaxBlockColumns];
  float levels[kMaxTreeLevels][kMaxBlockRows * kMaxBlockColumns];
  // 16-bit operands as float32: a block of one side of a product, or a kernel's Floats.
  float staged[kMaxBlockDepth * kMaxBlockRows];
  // For kernels that call the matrix product, which uses the three above.
  float tiles[kMaxBlockDepth * kMaxBlockColumns * 2];
};

class Workers {
 public:
  Workers(const Primitives& primitives, int threads, bool may_spin);

  const Primitives& primitives() const { return primitives_; }
  int threads() const { return pool_.threads(); }

  void for_each_task(int64_t count, absl::FunctionRef<void(int64_t task, Scratch&)> task);

  // Covers the live elements of `view`, in pieces.
  void for_each_piece(const TensorView& view,
                      absl::FunctionRef<void(int64_t offset, int64_t count)> task);

  // The same in pieces that are short enough to be staged.
  void for_each_float_piece(const TensorView& view,
                            absl::FunctionRef<void(Floats&, int64_t offset, int64_t count)> task);

  // Covers the live tokens of `view`.
  void for_each_token(const TensorView& view,
                      absl::FunctionRef<void(Floats&, int64_t row, int64_t token)> task);

 private:
  void cut_into_pieces(const TensorView& view,
                       absl::FunctionRef<void(int64_t, int64_t, Scratch&)> task);

  const Primitives& primitives_;
  std::vector<std::unique_ptr<Scratch>> scratch_;
  ThreadPool pool_;
};

}  // namespace lockstep::cpu

#include "runtime/cpu/workers.h"

#include <algorithm>

namespace lockstep::cpu {
namespace {

// Enough to pay for handing out a task.
constexpr int64_t kElementsPerTask = 16384;
// A few operands of this length stay in the first-level cache.
constexpr int64_t kStagedElements = 1024;

}  // namespace

Workers::Workers(const Primitives& primitives, int threads, bool may_spin)
    : primitives_(primitives), pool_(threads, may_spin) {
  for (int thread = 0; thread < threads; ++thread) {
    // Not zeroed, so that the pages that a small model never uses stay unmapped.
    scratch_.push_back(std::make_unique_for_overwrite<Scratch>());
  }
}

void Workers::for_each_task(int64_t count, absl::FunctionRef<void(int64_t, Scratch&)> task) {
  pool_.run(count, [&](int64_t index, int thread) { task(index, *scratch_[thread]); });
}

void Workers::for_each_piece(const TensorView& view,
                             absl::FunctionRef<void(int64_t, int64_t)> task) {
  cut_into_pieces(
      view, [&](int64_t offset, int64_t count, Scratch& /*scratch*/) { task(offset, count); });
}

void Workers::for_each_float_piece(const TensorView& view,
                                   absl::FunctionRef<void(Floats&, int64_t, int64_t)> task) {
  cut_into_pieces(view, [&](int64_t offset, int64_t count, Scratch& scratch) {
    for (int64_t done = 0; done < count; done += kStagedElements) {
      Floats floats(primitives_, scratch.staged);
      task(floats, offset + done, std::min(kStagedElements, count - done));
    }
  });
}

void Workers::cut_into_pieces(const TensorView& view,
                              absl::FunctionRef<void(int64_t, int64_t, Scratch&)> task) {
  for (int64_t index = 0; index < live_run_count(view); ++index) {
    const LiveRun run = live_run(view, index);
    // Longer pieces of a large tensor keep each thread's memory streams going.
    const int64_t size =
        round_up(std::max<int64_t>(1, run.count / (int64_t{8} * threads())), kElementsPerTask);
    pool_.run(divide_up(run.count, size), [&](int64_t piece, int thread) {
      task(run.offset + piece * size, std::min(size, run.count - piece * size), *scratch_[thread]);
    });
  }
}

void Workers::for_each_token(const TensorView& view,
                             absl::FunctionRef<void(Floats&, int64_t, int64_t)> task) {
  const int64_t size = divide_up(kElementsPerTask, view.width());
  for (int64_t row = 0; row < view.rows(); ++row) {
    const int64_t tokens = view.live_tokens(row);
    pool_.run(divide_up(tokens, size), [&](int64_t piece, int thread) {
      for (int64_t token = piece * size; token < std::min(tokens, (piece + 1) * size); ++token) {
        Floats floats(primitives_, scratch_[thread]->staged);
        task(floats, row, token);
      }
    });
  }
}

}  // namespace lockstep::cpu

#include "runtime/cuda/kernels/kernels.h"

namespace lockstep::cuda {

Runs joined_runs(const TensorView& view) {
  Runs runs;
  for (int64_t index = 0; index < live_run_count(view); ++index) {
    const LiveRun run = live_run(view, index);
    if (!runs.empty() && runs.back().offset + runs.back().count == run.offset) {
      runs.back().count += run.count;
    } else if (run.count > 0) {
      runs.push_back(run);
    }
  }
  return runs;
}

Runs token_runs(const TensorView& view) {
  Runs runs = joined_runs(view);
  for (LiveRun& run : runs) {
    run = {run.offset / view.width(), run.count / view.width()};
  }
  return runs;
}

void clear_live(Queue& queue, const TensorView& view) {
  for (const LiveRun run : joined_runs(view)) {
    queue.check(cudaMemsetAsync(view.element(run.offset), 0, run.count * element_bytes(view.type),
                                queue.stream));
  }
}

}  // namespace lockstep::cuda

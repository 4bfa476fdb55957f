#include "runtime/device/tensor_view.h"

#include <functional>
#include <numeric>

namespace lockstep {

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

int64_t live_run_count(const TensorView& view) { return view.live != nullptr ? view.rows() : 1; }

LiveRun live_run(const TensorView& view, int64_t index) {
  if (view.live == nullptr) {
    return {0, view.elements()};
  }
  return {index * view.shape[1] * view.width(), view.live[index] * view.width()};
}

}  // namespace lockstep

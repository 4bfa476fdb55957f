// The steps of `rowwise_weight_grad` that are the same for every expression.
#pragma once

#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/rowwise/arguments.h"

namespace lockstep::cuda {

void find_limits(Queue& queue, const GradientRule& rule, generated::Limits* limits);

// Adds total i of `count` to element i of `sum`, modulo its size, in an order that only these sizes
// decide. The totals are words if the sum is, and otherwise float32. They are overwritten.
void add_slabs(Queue& queue, void* totals, int64_t count, const TensorView& sum);

}  // namespace lockstep::cuda

// What an expression means, written plainly for one group.
#pragma once

#include "runtime/rowwise/expression.h"
#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {

template <typename Number>
struct Group {
  std::vector<std::vector<Number>> inputs;  // Noise has none.
  uint32_t noise = 0;
  int64_t index = 0;  // Among all groups of one device.
};

// In double precision with the C library's functions, or in floats with the devices' own.
template <typename Number>
std::vector<Number> evaluate(const rowwise::Expression& expression, const Group<Number>& group,
                             size_t result = 0);

// One group of one token of `tensors`, which are the expression's inputs in float32.
Group<float> group_of(const rowwise::Expression& expression, const Tensors& tensors, int64_t row,
                      int64_t token, int64_t group);

}  // namespace lockstep::testing

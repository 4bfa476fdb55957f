// Cache-blocked, multi-threaded matrix products in the order of sums that layouts share.
#pragma once

#include <span>

#include "runtime/cpu/workers.h"
#include "runtime/device/operand.h"

namespace lockstep::cpu {

// The first `rows` × `columns` elements as float32: in place if they are that, and else in `room`.
Matrix as_floats(const Primitives& primitives, const Operand& operand, int64_t rows,
                 int64_t columns, float* room);

// The sum of the terms. Each term's depth is cut into `grains`. A grain is one chain of FMAs that
// runs through its part of every term, and the grains are added by the fixed tree.
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  std::span<const ProductTerm> terms;
  int64_t grains = 1;
  Operand result;  // Row-major. A 16-bit one is rounded once, from the whole sum.
  // The only grain's chain goes on from the values in `result`, which is float32.
  bool continues_result = false;
  GradientRows sum;  // If set, the product is added here and `result` is unused.
};

// Both return false if a contribution to `sum` was out of range.
bool multiply(Workers& workers, const Product& product);
bool multiply_on_this_thread(const Primitives& primitives, Scratch& scratch,
                             const Product& product);

}  // namespace lockstep::cpu

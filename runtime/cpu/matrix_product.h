// Cache-blocked, multi-threaded matrix products in the order of sums that layouts share.
#pragma once

#include <span>

#include "runtime/cpu/workers.h"

namespace lockstep::cpu {

inline Matrix row_major(const float* data, int64_t stride) { return {data, stride, 1}; }
inline Matrix transposed(const float* data, int64_t stride) { return {data, 1, stride}; }

// left is rows × depth, and right is depth × columns.
struct ProductTerm {
  Matrix left;
  Matrix right;
  int64_t depth = 0;
};

// The sum of the terms. Each term's depth is cut into `grains`. A grain is one chain of FMAs that
// runs through its part of every term, and the grains are added by the fixed tree.
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  std::span<const ProductTerm> terms;
  int64_t grains = 1;
  Rows result;
  // The only grain's chain goes on from the values in `result`.
  bool continues_result = false;
  FixedPointRows sum;  // If set, the product is added here and `result` is unused.
};

// Both return false if a fixed-point contribution was out of range.
bool multiply(Workers& workers, const Product& product);
bool multiply_on_this_thread(const Primitives& primitives, Scratch& scratch,
                             const Product& product);

}  // namespace lockstep::cpu

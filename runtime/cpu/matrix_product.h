// Cache-blocked, multi-threaded matrix products in the order of sums that layouts share.
#pragma once

#include <span>

#include "runtime/cpu/workers.h"
#include "runtime/device/operand.h"

namespace lockstep::cpu {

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
  // Each term is a contribution of its own to `sum`. A block of that stays in the cache for all.
  bool adds_terms_apart = false;
};

// Products that are given together share the threads, and must have results of their own.
void multiply(Workers& workers, std::span<const Product> products);
inline void multiply(Workers& workers, const Product& product) {
  multiply(workers, std::span(&product, 1));
}
void multiply_on_this_thread(const Primitives& primitives, Scratch& scratch,
                             const Product& product);

}  // namespace lockstep::cpu

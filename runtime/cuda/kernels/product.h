// The one matrix product that linear layers and the head are made of.
#pragma once

#include "runtime/cuda/kernels/kernels.h"
#include "runtime/device/head_operands.h"

namespace lockstep::cuda {

// Float32 sums of the result's shape, which earlier products left as levels of a stack.
struct EarlierSums {
  const float* top = nullptr;  // Row-major and dense.
  int64_t level_size = 0;
  bool is_continued = false;  // The chain starts from `top`.
  int merges = 0;             // So many levels below `top` are added at its end, nearest first.
};

// The softmax's statistics are first found for each span of this many logits.
inline constexpr int kSpanEntries = 64;

struct SpanStatistics {
  float maximum;
  float total;  // Of exp(logit - maximum).
};

// What the head makes of a product whose rows are tokens and whose columns are vocabulary entries.
struct LogitWork {
  enum Kind { kNone, kStatistics, kGradients };

  Kind kind = kNone;
  float cap = 0;
  float inverse_temperature = 1;
  int32_t first_id = 0;
  const int32_t* labels = nullptr;
  // kStatistics stores no result. It fills these by span and then token, and the label's logit.
  SpanStatistics* spans = nullptr;
  HeadStatistics* statistics = nullptr;
  int64_t statistics_stride = 0;
  // kGradients stores each logit's gradient in its place.
  const float* normalizers = nullptr;
  const float* gradients = nullptr;
};

// The sum of the terms, whose matrices all lie alike. Each term's depth is cut into `grains`. A
// grain is one chain that runs through its part of every term, and the fixed tree adds the grains.
struct Product {
  int64_t rows = 0;
  int64_t columns = 0;
  std::span<const ProductTerm> terms;
  int64_t grains = 1;
  Operand result;  // Row-major.
  GradientRule rule;
  // Which way the operands lie. Strides cannot tell where a matrix has one row or column. If the
  // left one is depth-major, so is the right one, and the product is a weight's gradient: it has
  // one grain, and is added to the result by `rule`.
  bool left_is_depth_major = false;
  bool right_is_depth_major = false;
  EarlierSums earlier;  // For one grain, where only the right operand is depth-major.
  LogitWork logits;     // For one grain, where neither is.
};

inline bool is_of_head(const Product& product) {
  return product.earlier.top != nullptr || product.logits.kind != LogitWork::kNone;
}

// One contribution to the weight's gradient of `call`, still without its term.
inline Product gradient_product(const KernelCall& call, const Operand& sum, int64_t rows,
                                int64_t columns) {
  return {.rows = rows,
          .columns = columns,
          .result = sum,
          .rule = GradientRule::of(call),
          .left_is_depth_major = true,
          .right_is_depth_major = true};
}

// The distance between the rows in which each operand is stored.
int64_t left_stride(const Product& product, const ProductTerm& term);
int64_t right_stride(const Product& product, const ProductTerm& term);

// Whether each row starts on 16 bytes: of a matrix, and of each grain of all operands.
bool has_aligned_rows(const Operand& operand, int64_t stride);
bool has_aligned_operands(const Product& product);

// The products differ only in their matrices, sizes and labels. Those that are added share their
// result, and any others have their own.
void multiply(Queue& queue, std::span<const Product> products);

// The reference kernel, which takes every product and defines its bits.
void multiply_with_reference(Queue& queue, const Product& product);

}  // namespace lockstep::cuda

// Cache-blocked, multi-threaded matrix products in the order of sums that layouts share.
#pragma once

#include <span>

#include "runtime/cpu/workers.h"

namespace lockstep::cpu {

// A matrix of any type of float. One of its strides is 1.
struct Operand {
  std::byte* data = nullptr;
  ElementType type = ElementType::kFloat32;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  Operand from(int64_t row, int64_t column) const {
    return {data + (row * row_stride + column * column_stride) * element_bytes(type), type,
            row_stride, column_stride};
  }
  Operand transposed() const { return {data, type, column_stride, row_stride}; }
};

inline Operand rows_of(float* data, int64_t stride) {
  return {reinterpret_cast<std::byte*>(data), ElementType::kFloat32, stride};
}

inline Operand weight_rows(const TensorView& weight) {
  return {weight.data, weight.type, weight.shape[1]};
}

// The tokens of one row of an activation.
inline Operand token_rows(const TensorView& activation, int64_t row) {
  return {activation.element(activation.offset_of(row)), activation.type, activation.width()};
}

// The first `rows` × `columns` elements as float32: in place if they are that, and else in `room`.
Matrix as_floats(const Primitives& primitives, const Operand& operand, int64_t rows,
                 int64_t columns, float* room);

// left is rows × depth, and right is depth × columns.
struct ProductTerm {
  Operand left;
  Operand right;
  int64_t depth = 0;
};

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

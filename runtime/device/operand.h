// The matrices of a product, as windows on tensors.
#pragma once

#include "runtime/device/tensor_view.h"

namespace lockstep {

// A matrix of any type of float. One of its strides is 1.
struct Operand {
  std::byte* data = nullptr;
  ElementType type = ElementType::kFloat32;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  constexpr Operand from(int64_t row, int64_t column) const {
    return {data + (row * row_stride + column * column_stride) * element_bytes(type), type,
            row_stride, column_stride};
  }
  constexpr Operand transposed() const { return {data, type, column_stride, row_stride}; }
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

// left is rows × depth, and right is depth × columns.
struct ProductTerm {
  Operand left;
  Operand right;
  int64_t depth = 0;
};

}  // namespace lockstep

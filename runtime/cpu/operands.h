// Brings a product's operands into the form that the inner loops read: floats, or bfloat16 pairs.
#pragma once

#include "runtime/cpu/simd/primitives.h"
#include "runtime/device/operand.h"

namespace lockstep::cpu {

class OperandForm {
 public:
  OperandForm(const Primitives& primitives, ElementType left, ElementType right)
      : primitives_(primitives),
        is_paired_(primitives.multiply_pairs != nullptr && left == ElementType::kBfloat16 &&
                   left == right) {}

  bool is_paired() const { return is_paired_; }
  // The steps that an inner loop takes over `depth` elements.
  int64_t steps(int64_t depth) const { return is_paired_ ? (depth + 1) / 2 : depth; }

  // `rows` × steps(depth): in place if the operand has that form, and else in `room`.
  Matrix read(const Operand& operand, int64_t rows, int64_t depth, float* room) const;
  // Copies `depth` × `columns` into panels of tile_columns, filled up with zeros.
  void pack(const Operand& operand, int64_t depth, int64_t columns, float* room,
            float* panels) const;

  void multiply(const BlockProduct& product) const {
    (is_paired_ ? primitives_.multiply_pairs : primitives_.multiply_block)(product);
  }

 private:
  Matrix read_pairs(const Operand& operand, int64_t rows, int64_t depth, float* room) const;

  const Primitives& primitives_;
  const bool is_paired_;
};

// The first `rows` × `columns` elements as float32: in place if they are that, and else in `room`.
Matrix as_floats(const Primitives& primitives, const Operand& operand, int64_t rows,
                 int64_t columns, float* room);

}  // namespace lockstep::cpu

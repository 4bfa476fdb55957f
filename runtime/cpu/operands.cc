#include "runtime/cpu/operands.h"

#include <algorithm>
#include <cstring>

namespace lockstep::cpu {

Matrix as_floats(const Primitives& primitives, const Operand& operand, int64_t rows,
                 int64_t columns, float* room) {
  if (operand.type == ElementType::kFloat32) {
    return {reinterpret_cast<const float*>(operand.data), operand.row_stride,
            operand.column_stride};
  }
  if (operand.column_stride != 1) {
    as_floats(primitives, operand.transposed(), columns, rows, room);
    return {room, 1, rows};
  }
  for (int64_t row = 0; row < rows; ++row) {
    primitives.widen(operand.type, operand.from(row, 0).data, columns, room + row * columns);
  }
  return {room, columns, 1};
}

Matrix OperandForm::read(const Operand& operand, int64_t rows, int64_t depth, float* room) const {
  return is_paired_ ? read_pairs(operand, rows, depth, room)
                    : as_floats(primitives_, operand, rows, depth, room);
}

Matrix OperandForm::read_pairs(const Operand& operand, int64_t rows, int64_t depth,
                               float* room) const {
  if (operand.column_stride != 1) {
    primitives_.pair_rows({operand.data, operand.type, 2 * operand.column_stride}, depth, rows,
                          {room, rows});
    return {room, 1, rows};
  }
  if (depth % 2 == 0 && operand.row_stride % 2 == 0 &&
      reinterpret_cast<uintptr_t>(operand.data) % sizeof(float) == 0) {
    return {reinterpret_cast<const float*>(operand.data), operand.row_stride / 2, 1};
  }
  for (int64_t row = 0; row < rows; ++row) {
    room[(row + 1) * steps(depth) - 1] = 0;
    std::memcpy(room + row * steps(depth), operand.from(row, 0).data, 2 * depth);
  }
  return {room, steps(depth), 1};
}

void OperandForm::pack(const Operand& operand, int64_t depth, int64_t columns, float* room,
                       float* panels) const {
  const int64_t width = primitives_.tile_columns;
  if (operand.column_stride == 1 && !is_paired_) {
    primitives_.pack_panels(as_floats(primitives_, operand, depth, columns, room), depth, columns,
                            panels);
    return;
  }
  for (int64_t column = 0; column < columns; column += width) {
    const Rows panel = {panels + column * steps(depth), width};
    const Operand part = operand.from(0, column);
    const int64_t count = std::min(width, columns - column);
    if (count < width) {
      std::fill_n(panel.data, width * steps(depth), 0.0F);
    }
    if (operand.column_stride == 1) {
      primitives_.pair_rows({part.data, part.type, 2 * part.row_stride}, depth, count, panel);
    } else {
      primitives_.transpose(read(part.transposed(), count, depth, room), count, steps(depth),
                            panel);
    }
  }
}

}  // namespace lockstep::cpu

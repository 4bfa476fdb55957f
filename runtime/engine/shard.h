// Moves a rank's shard of a state tensor through the host in small pieces.
#pragma once

#include "absl/functional/function_ref.h"

#include "runtime/engine/engine.h"
#include "runtime/io/safetensors.h"

namespace lockstep {

// Some whole rows of a shard.
struct ShardPiece {
  Block block;      // Their real elements, as a part of the whole tensor.
  std::byte* data;  // On the host: int64 for a fixed-point gradient, and otherwise float32.
  int64_t stride;   // Elements from one row of `data` to the next.
  int64_t columns;  // Of the whole tensor.

  float* floats() const { return reinterpret_cast<float*>(data); }

  // One row of a piece of floats.
  ShardPiece row(int64_t index) const {
    return {{block.first_row + index, 1, block.first_column, block.columns},
            data + index * stride * sizeof(float),
            stride,
            columns};
  }

  // Calls visit(index in the whole tensor, element) for each real element.
  template <typename Element, typename Visit>
  void for_each(Visit visit) const {
    for (int64_t row = 0; row < block.rows; ++row) {
      Element* elements = reinterpret_cast<Element*>(data) + row * stride;
      const int64_t first = (block.first_row + row) * columns + block.first_column;
      for (int64_t column = 0; column < block.columns; ++column) {
        visit(first + column, elements[column]);
      }
    }
  }
};

using PieceVisitor = absl::FunctionRef<absl::Status(const ShardPiece&)>;

absl::Status read_shard(Device& device, const StateTensor& tensor, PieceVisitor visit);

// `fill` sets each piece's real elements. They are rounded into all `tensors`, which are the same
// shard.
absl::Status write_shard(Device& device, std::span<const StateTensor* const> tensors,
                         PieceVisitor fill);

}  // namespace lockstep

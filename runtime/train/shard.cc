#include "runtime/train/shard.h"

#include <algorithm>

#include "common/check.h"
#include "common/numerics.h"

namespace lockstep {
namespace {

constexpr int64_t kPieceElements = int64_t{1} << 18;

// Calls visit(piece, offset in the shard, bytes). A piece's padding is zeros until it is written.
absl::Status for_each_piece(
    const StateTensor& tensor,
    absl::FunctionRef<absl::Status(const ShardPiece&, int64_t, std::span<std::byte>)> visit) {
  const Shape& shape = tensor.view.shape;
  LOCKSTEP_CHECK(shape.size() == 1 || shape.size() == 2);
  const auto real_length = [&](size_t dimension) {
    return std::clamp<int64_t>(tensor.real_shape[dimension] - tensor.origin[dimension], 0,
                               shape[dimension]);
  };
  const bool is_matrix = shape.size() == 2;
  const int64_t columns = real_length(shape.size() - 1);
  const int64_t rows = columns == 0 ? 0 : is_matrix ? real_length(0) : 1;
  const int64_t row_bytes = shape.back() * element_bytes(tensor.view.type);
  const int64_t rows_at_once = std::min(rows, divide_up(kPieceElements, shape.back()));
  std::vector<std::byte> staged(rows_at_once * row_bytes);
  for (int64_t row = 0; row < rows; row += rows_at_once) {
    const Block block = {(is_matrix ? tensor.origin[0] : 0) + row,
                         std::min(rows_at_once, rows - row), tensor.origin.back(), columns};
    RETURN_IF_ERROR(visit({block, staged.data(), shape.back(), tensor.real_shape.back()},
                          row * row_bytes, std::span(staged).first(block.rows * row_bytes)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status read_shard(Device& device, const StateTensor& tensor, PieceVisitor visit) {
  return for_each_piece(
      tensor, [&](const ShardPiece& piece, int64_t offset, std::span<std::byte> bytes) {
        RETURN_IF_ERROR(device.download(Stream::kCompute, tensor.view.data + offset, bytes));
        return visit(piece);
      });
}

absl::Status write_shard(Device& device, std::span<const StateTensor* const> tensors,
                         PieceVisitor fill) {
  return for_each_piece(
      *tensors.front(), [&](const ShardPiece& piece, int64_t offset, std::span<std::byte> bytes) {
        RETURN_IF_ERROR(fill(piece));
        for (const StateTensor* tensor : tensors) {
          RETURN_IF_ERROR(device.upload(Stream::kCompute, bytes, tensor->view.data + offset));
        }
        return absl::OkStatus();
      });
}

}  // namespace lockstep

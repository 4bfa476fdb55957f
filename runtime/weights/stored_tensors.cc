#include "runtime/weights/stored_tensors.h"

#include "common/step_names.h"

namespace lockstep {

namespace {

void transpose(const float* source, int64_t source_stride, int64_t rows, int64_t columns,
               float* result, int64_t result_stride) {
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      result[column * result_stride + row] = source[row * source_stride + column];
    }
  }
}

}  // namespace

// A fused weight's parts are first used in their order.
StoredTensors::StoredTensors(const Program& program, const WeightList& weights) {
  for (const auto& [name, shape] : program.unstacked(weights)) {
    Place& place = places_[name] = {name.substr(0, name.find(step_names::kPartMark))};
    place.is_transposed =
        shape.size() == 2 &&
        std::ranges::any_of(program.transposed_tensors, [&](const std::string& ending) {
          return place.tensor.ends_with(ending);
        });
    const auto [stored, is_new] = shapes_.try_emplace(
        place.tensor, place.is_transposed ? std::vector{shape[1], shape[0]} : shape);
    if (!is_new) {
      int64_t& outputs = stored->second[place.is_transposed ? 1 : 0];
      (shape.size() == 1 ? place.first_column : place.first_row) = outputs;
      outputs += shape.front();
    }
  }
}

void StoredTensors::rename(const std::string& tensor, const std::string& name) {
  auto entry = shapes_.extract(tensor);
  if (entry.empty()) {
    return;
  }
  entry.key() = name;
  shapes_.insert(std::move(entry));
  for (auto& [parameter, place] : places_) {
    place.tensor = place.tensor == tensor ? name : place.tensor;
  }
}

void StoredTensors::leave_out(const std::string& tensor) {
  shapes_.erase(tensor);
  std::erase_if(places_, [&](const auto& entry) { return entry.second.tensor == tensor; });
}

void StoredTensors::add_prefix(const std::string& prefix) {
  for (auto& [name, shape] : std::exchange(shapes_, {})) {
    shapes_[prefix + name] = std::move(shape);
  }
  for (auto& [parameter, place] : places_) {
    place.tensor.insert(0, prefix);
  }
}

Block StoredTensors::Place::of(Block block) const {
  block.first_row += first_row;
  block.first_column += first_column;
  return is_transposed ? Block{block.first_column, block.columns, block.first_row, block.rows}
                       : block;
}

absl::Status StoredTensors::read(const WeightReader& reader, const std::string& parameter,
                                 const ShardPiece& piece) const {
  const Place& place = places_.at(parameter);
  const Block block = place.of(piece.block);
  if (!place.is_transposed) {
    return reader.read(place.tensor, block, piece.floats(), piece.stride);
  }
  std::vector<float> stored(block.rows * block.columns);
  RETURN_IF_ERROR(reader.read(place.tensor, block, stored.data(), block.columns));
  transpose(stored.data(), block.columns, block.rows, block.columns, piece.floats(), piece.stride);
  return absl::OkStatus();
}

absl::Status StoredTensors::write(const WeightWriter& writer, const std::string& parameter,
                                  const ShardPiece& piece) const {
  const Place& place = places_.at(parameter);
  const Block block = place.of(piece.block);
  if (!place.is_transposed) {
    return writer.write(place.tensor, block, piece.floats(), piece.stride);
  }
  std::vector<float> stored(block.rows * block.columns);
  transpose(piece.floats(), piece.stride, block.columns, block.rows, stored.data(), block.columns);
  return writer.write(place.tensor, block, stored.data(), block.columns);
}

}  // namespace lockstep

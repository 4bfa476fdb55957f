#include "runtime/train/stored_tensors.h"

#include "common/step_names.h"

namespace lockstep {

// A fused weight's parts are first used in their order.
StoredTensors::StoredTensors(const Program& program) {
  for (const auto& [name, shape] : program.weights) {
    Place& place = places_[name] = {name.substr(0, name.find(step_names::kPartMark))};
    const auto [stored, is_new] = shapes_.try_emplace(place.tensor, shape);
    if (!is_new) {
      (shape.size() == 1 ? place.first_column : place.first_row) = stored->second.front();
      stored->second.front() += shape.front();
    }
  }
}

Block StoredTensors::Place::of(Block block) const {
  block.first_row += first_row;
  block.first_column += first_column;
  return block;
}

absl::Status StoredTensors::read(const WeightReader& reader, const std::string& parameter,
                                 const ShardPiece& piece) const {
  const Place& place = places_.at(parameter);
  return reader.read(place.tensor, place.of(piece.block), piece.floats(), piece.stride);
}

absl::Status StoredTensors::write(const WeightWriter& writer, const std::string& parameter,
                                  const ShardPiece& piece) const {
  const Place& place = places_.at(parameter);
  return writer.write(place.tensor, place.of(piece.block), piece.floats(), piece.stride);
}

}  // namespace lockstep

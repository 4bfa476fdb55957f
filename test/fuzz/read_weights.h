#pragma once

#include <algorithm>
#include <array>
#include <filesystem>

#include "runtime/io/safetensors.h"
#include "test/fuzz/fuzzing.h"

namespace lockstep::testing {

// Once a folder is open, the last elements of each tensor of floats must be there to read.
inline void read_weights(const std::filesystem::path& folder) {
  const absl::StatusOr<WeightReader> reader = WeightReader::open(folder);
  if (!is_accepted(reader.status())) {
    return;
  }
  for (const auto& [name, tensor] : reader->tensors()) {
    const int64_t columns = tensor.shape.empty() ? 1 : tensor.shape.back();
    int64_t rows = 1;
    for (size_t axis = 0; axis + 1 < tensor.shape.size(); ++axis) {
      rows *= tensor.shape[axis];
    }
    constexpr int64_t kSide = 4;
    const int64_t height = std::min(rows, kSide);
    const int64_t width = std::min(columns, kSide);
    std::array<float, kSide * kSide> values{};
    const absl::Status status =
        reader->read(name, {rows - height, height, columns - width, width}, values.data(), kSide);
    LOCKSTEP_CHECK(status.ok() ==
                   (tensor.type == "F32" || tensor.type == "F16" || tensor.type == "BF16"));
  }
}

}  // namespace lockstep::testing

// The layout of safetensors files, shared by the reader, the writer and the hub.
//
// A file is a little-endian u64 N, then N bytes of JSON that give each tensor's type, shape and
// byte range, then the tensors' bytes with no gaps.
#pragma once

#include <bit>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/status.h"
#include "runtime/io/descriptor.h"
#include "runtime/io/safetensors.h"

namespace lockstep {

static_assert(std::endian::native == std::endian::little, "tensors are copied as they lie on disk");

inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";

// The first few bytes of a file of weights. Refuses a Git LFS pointer.
absl::StatusOr<std::string> read_start_of_weights(const InputFile& file, const std::string& name);

// Nothing if the size overflows, or would without its empty dimensions. So any partial product of
// an accepted shape is safe too.
std::optional<int64_t> tensor_bytes(const std::vector<int64_t>& shape, int64_t element_bytes);

// The tensors of one file, each known to lie inside it.
absl::StatusOr<std::map<std::string, WeightReader::Tensor>> read_safetensors_header(
    const std::filesystem::path& path);

// For each tensor of a sharded model, the name of its file. No name leads out of the folder.
absl::StatusOr<std::map<std::string, std::string>> read_safetensors_index(
    const std::filesystem::path& path);

// A stretch of elements that is contiguous both in a tensor and in the caller's buffer.
struct ElementRun {
  int64_t in_tensor = 0;
  int64_t in_buffer = 0;
  int64_t count = 0;
};

// Visits the runs that make up `block`, which must lie inside the tensor.
absl::Status for_each_run(const WeightReader::Tensor& tensor, const Block& block, int64_t stride,
                          const std::function<absl::Status(const ElementRun&)>& visit);

}  // namespace lockstep

// A state dict as torch.save() writes it: a zip file of entries that are stored as they are.
//
//   NAME/data.pkl     a pickle of the dict, in which each tensor is a view of a storage
//   NAME/data/KEY     the bytes of a storage, which tensors may share
//   NAME/byteorder    "little" or "big"; older files lack it
#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "common/status.h"
#include "runtime/io/safetensors.h"

namespace lockstep {

// The tensors of one file, each known to be contiguous and to lie inside it. Their types are
// spelled as in safetensors.
absl::StatusOr<std::map<std::string, WeightReader::Tensor>> read_pytorch_header(
    const std::filesystem::path& path);

}  // namespace lockstep

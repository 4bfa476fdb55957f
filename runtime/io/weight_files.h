// The files that hold a model folder's weights.
#pragma once

#include <array>

#include "runtime/io/pytorch_file.h"
#include "runtime/io/safetensors_header.h"

namespace lockstep {

struct WeightFormat {
  const char* whole_file;
  const char* index_file;  // Lists the shards, and counts only if there is no whole file.
  decltype(&read_safetensors_header) read_header;
};

// In order of preference.
inline constexpr std::array<WeightFormat, 2> kWeightFormats = {{
    {kWeightsFile, kWeightsIndexFile, read_safetensors_header},
    {"pytorch_model.bin", "pytorch_model.bin.index.json", read_pytorch_header},
}};

}  // namespace lockstep

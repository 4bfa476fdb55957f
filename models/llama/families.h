// How each family differs from Llama, in transformers' keys.
#pragma once

#include <span>

#include "models/config_reader.h"
#include "models/llama/config.h"

namespace lockstep::llama {

struct Family {
  const char* model_type;
  const char* defaults;  // transformers' values for keys that a file leaves out, as JSON.
  // Reads the family's own keys, and its rotary settings. The sizes have been read.
  void (*read)(ConfigReader& reader, Config& config);
};

std::span<const Family> families();

// The rotary settings of a family that turns whole heads, and all layers alike.
Rotary read_whole_rotary(ConfigReader& reader, int64_t head_size, bool may_have_gain = true);

}  // namespace lockstep::llama

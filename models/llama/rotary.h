// The rotary settings of a config.json, in both of transformers' spellings.
#pragma once

#include "models/config_reader.h"
#include "models/llama/config.h"

namespace lockstep::llama {

struct RotaryKeys {
  std::string section;   // The object with the scaling.
  double base = 0;       // Unless that has a rope_theta.
  int64_t features = 0;  // Of a head, that turn.
  bool may_have_gain = true;
  bool means_longrope_by_yarn = false;  // As Phi-3's first files do.
};

// rope_scaling if it has members, and else `otherwise`.
std::string rotary_section(ConfigReader& reader, const std::string& otherwise = "rope_parameters");

Rotary read_rotary(ConfigReader& reader, const RotaryKeys& keys);

}  // namespace lockstep::llama

// The keys of the families that have experts.
#pragma once

#include "models/config_reader.h"
#include "models/llama/config.h"

namespace lockstep::llama {

Mixture read_mixtral_experts(ConfigReader& reader, const Config& config);
Mixture read_qwen_experts(ConfigReader& reader, const Config& config);

}  // namespace lockstep::llama

// A program's adapter as PEFT stores it.
#pragma once

#include "runtime/weights/stored_tensors.h"

namespace lockstep {

// What PEFT puts before a module's name, and after it for the two matrices.
inline constexpr std::string_view kAdapterPrefix = "base_model.model.";
inline constexpr std::string_view kDownEnding = ".lora_A.weight";
inline constexpr std::string_view kUpEnding = ".lora_B.weight";

StoredTensors adapter_tensors(const Program& program);

// adapter_config.json, which names the base model.
std::string adapter_config_text(const Program& program);

}  // namespace lockstep

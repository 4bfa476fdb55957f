// The keys that count only while LoRA is on. While it is off, any value of theirs is accepted.
#pragma once

#include "runtime/job/job.h"

namespace lockstep {

inline constexpr char kLoraIsOff[] = "LoRA is off, so every weight is trained.";

// By the key `lora`, or else by an adapter to start from.
bool asks_for_lora(const Settings& settings);

// For such a key that has no field in a job. Refuses one that turns a variant of LoRA on.
absl::Status check_lora_variant(const std::string& key, const Settings& settings);

// Once all keys are read.
absl::Status settle_lora(Job& job);

}  // namespace lockstep

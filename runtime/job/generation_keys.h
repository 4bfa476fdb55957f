// The keys of sampling and of GRPO, whose meaning depends on whether the job samples at all.
#pragma once

#include "runtime/job/job.h"

namespace lockstep {

inline constexpr char kGenerationIsOff[] = "Generation is off.";

// From the keys as they are given, before any is applied.
bool asks_for_generation(const Settings& settings);

// For a key that will not be read. Refuses it if it asks for something all the same.
absl::Status check_unused_generation_key(const std::string& key, const Settings& settings);

// Fills in the defaults of a task with groups, and makes its rows long enough for a whole group.
absl::Status settle_groups(Job& job);

// What training needs beyond that. Sampling and scoring alone do without.
absl::Status check_trains_on_groups(const KeyGroups<SamplingKeys, RewardKeys>& job);

}  // namespace lockstep

// The rewards that need no Python. docs/grpo.md describes them.
#pragma once

#include <span>

#include "runtime/io/json.h"

namespace lockstep {

struct BuiltInReward {
  const char* name;
  // `answer` is the row's, if the reward needs one.
  double (*of)(const std::string& completion, const std::string& answer);
  bool needs_answer;
};

std::span<const BuiltInReward> built_in_rewards();

// The first of the row's answer, solution and ground_truth that is a text or a number.
std::optional<std::string> expected_answer(const Json& row);

}  // namespace lockstep

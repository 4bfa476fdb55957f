// A forward pass as python/lockstep_worker/importer describes it: calls of the front end.
#pragma once

#include <variant>

#include "models/language_model.h"

namespace lockstep::imported {

// Tensors are numbered, and these two are given.
inline constexpr int64_t kIds = 0;
inline constexpr int64_t kPositions = 1;

// A tensor's number, or a weight's name.
using Operand = std::variant<int64_t, std::string>;

struct Step {
  enum Op { kCall, kEmbedding, kLinear, kRowwise, kAngles, kAttention, kDropout, kHead };

  Op op = kCall;
  std::vector<Operand> inputs;
  std::vector<int64_t> outputs;

  // A call runs `steps` in `module`. Its outputs are those of their results that are used later.
  std::string module;
  ModuleKind kind = ModuleKind::kOther;
  std::vector<Step> steps;

  bool is_own = false;  // Its matrix is the `weight` of the module that runs it.
  std::optional<int64_t> padding;
  std::string expression;
  int64_t features = 0;  // Of the expression's result, or of a head of attention.
  bool is_float32 = false;
  std::vector<float> frequencies;
  double probability = 0;
  ScoreOptions scores;  // The head takes its cap from here too.
  std::optional<double> temperature;
};

struct Description {
  ModelFacts facts;
  std::map<std::string, ParameterOptions> weights;
  std::vector<Step> steps;
  int64_t log_probs = 0;  // The head's result.
};

// Every operand is known to exist by the time that it is used. `place` starts a message.
absl::StatusOr<Description> read_description(const Json& json, const std::string& place);

}  // namespace lockstep::imported

// The settings of ChatGLM2's config.json.
#pragma once

#include <vector>

#include "runtime/job/layout.h"

namespace lockstep::chatglm2 {

struct Config {
  int64_t layers = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  HeadCounts heads;
  int64_t head_size = 0;
  int64_t vocabulary = 0;
  double norm_epsilon = 0;
  double initializer_range = 0;
  bool has_attention_bias = false;
  // One for each pair of features in the first half of a head.
  std::vector<float> rotary_frequencies;
  std::vector<std::string> notes;  // See ConfigReader::notes().

  int64_t query_width() const { return heads.query * head_size; }
  int64_t key_width() const { return heads.key_value * head_size; }
};

// Refuses a setting that would change the result and that we lack.
absl::StatusOr<Config> read_config(const JsonDocument& document);

}  // namespace lockstep::chatglm2

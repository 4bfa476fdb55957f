// The settings of Hugging Face's LlamaForCausalLM.
#pragma once

#include <optional>
#include <vector>

#include "runtime/job/layout.h"

namespace lockstep::llama {

struct Config {
  int64_t layers = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  HeadCounts heads;
  int64_t head_size = 0;
  int64_t vocabulary = 0;
  double norm_epsilon = 0;
  double initializer_range = 0;
  bool is_head_tied = false;
  // Radians for each position, one for each pair of a head's features, with any scaling applied.
  std::vector<float> rotary_frequencies;
  std::optional<int64_t> padding_row;  // Of the embedding, from pad_token_id.
  std::vector<std::string> notes;      // See ConfigReader::notes().

  int64_t query_width() const { return heads.query * head_size; }
  int64_t key_width() const { return heads.key_value * head_size; }

  // Endings of the names of tensors that checkpoints may hold and the model does not use.
  std::vector<std::string> redundant_tensors() const;
};

// Refuses a setting that would change the result and that we lack.
absl::StatusOr<Config> read_config(const JsonDocument& document);

}  // namespace lockstep::llama

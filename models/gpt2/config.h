#pragma once

#include "runtime/io/json.h"

namespace lockstep::gpt2 {

struct Config {
  int64_t layers = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  int64_t heads = 0;
  int64_t vocabulary = 0;
  int64_t positions = 0;
  double norm_epsilon = 0;
  double initializer_range = 0;
  double embedding_dropout = 0;
  double attention_dropout = 0;
  double residual_dropout = 0;
  bool is_head_tied = true;
  std::vector<std::string> notes;  // See ConfigReader::notes().

  // Of the layers that write to the residual stream, so that its variance does not grow with depth.
  double residual_deviation() const;
};

absl::StatusOr<Config> read_config(const JsonDocument& document);

}  // namespace lockstep::gpt2

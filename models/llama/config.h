// The settings of Hugging Face's LlamaForCausalLM, and of the families that vary it.
#pragma once

#include <optional>
#include <vector>

#include "runtime/job/layout.h"

namespace lockstep::llama {

enum class Activation { kSilu, kGelu, kExactGelu, kQuickGelu, kRelu, kSquaredRelu, kMish };

// Of queries and keys, before they turn.
enum class HeadNorm { kNone, kEachHead, kAllHeads };

struct Rotary {
  std::vector<float> frequencies;
  double gain = 1;  // Of the cosines and sines.
  // If there are any, they serve a job whose rows are longer than `longest_short_row`.
  std::vector<float> long_frequencies;
  int64_t longest_short_row = 0;
};

// Experts in place of the MLP.
struct Mixture {
  int64_t experts = 0;
  int64_t choices = 0;  // Of each token.
  int64_t inner_size = 0;
  bool renormalizes = true;
  int64_t shared_size = 0;      // Of an expert that all tokens go through. Zero if there is none.
  std::vector<int64_t> layers;  // Ascending. The others keep the MLP.
  bool has_mixtrals_names = false;
  double balance_weight = 0;
};

// The defaults are plain Llama's.
struct Variant {
  Activation activation = Activation::kSilu;
  bool has_input_biases = false;  // On queries, keys and values.
  bool has_output_bias = false;
  bool has_mlp_biases = false;
  bool fuses_projections = false;
  HeadNorm head_norm = HeadNorm::kNone;
  bool has_norms_before = true;  // The attention and the MLP.
  bool has_norms_after = false;
  bool norms_add_one = false;
  double embedding_scale = 1;
  std::optional<double> score_scale;
  std::optional<double> score_cap;
  std::optional<double> logit_cap;
  Rotary rotary;  // Config::rotary_frequencies stand in for its frequencies.
  std::optional<int64_t> window;
  std::vector<int64_t> windowed_layers;   // Ascending.
  std::optional<Rotary> windowed_rotary;  // If those layers have their own.
  double attention_dropout = 0;
  double residual_dropout = 0;
  Mixture mixture;
};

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
  Variant variant;

  int64_t query_width() const { return heads.query * head_size; }
  int64_t key_width() const { return heads.key_value * head_size; }

  // Endings of the names of tensors that checkpoints may hold and the model does not use.
  std::vector<std::string> redundant_tensors() const;
};

// For any family in families.cc. Refuses a setting that would change the result and that we lack.
absl::StatusOr<Config> read_family_config(const JsonDocument& document);

// For code that knows nothing of Config::variant. It refuses all but a plain Llama.
absl::StatusOr<Config> read_config(const JsonDocument& document);

}  // namespace lockstep::llama

#include "models/llama/families.h"

#include <cmath>
#include <numeric>

#include "absl/strings/str_join.h"

#include "models/llama/mixture.h"
#include "models/llama/rotary.h"
#include "runtime/job/values.h"

namespace lockstep::llama {
namespace {

constexpr std::pair<const char*, Activation> kActivations[] = {
    {"silu", Activation::kSilu},
    {"swish", Activation::kSilu},
    {"gelu", Activation::kExactGelu},
    {"gelu_python", Activation::kExactGelu},
    {"gelu_pytorch_tanh", Activation::kGelu},
    {"gelu_new", Activation::kGelu},
    {"gelu_fast", Activation::kGelu},
    {"quick_gelu", Activation::kQuickGelu},
    {"relu", Activation::kRelu},
    {"relu2", Activation::kSquaredRelu},
    {"mish", Activation::kMish}};

Activation read_activation(ConfigReader& reader, const std::string& key) {
  const Json given = reader.find(key);
  std::vector<std::string> names;
  for (const auto& [name, activation] : kActivations) {
    if (given == name || given.is_null()) {
      return activation;
    }
    names.emplace_back(name);
  }
  reader.refuse(key, "is not an activation that is built in",
                absl::StrCat("Use one of ", absl::StrJoin(names, ", "),
                             ", or set the job's frontend to torch"));
  return Activation::kSilu;
}

std::optional<double> read_cap(ConfigReader& reader, const std::string& key) {
  return reader.find(key).is_null() ? std::nullopt : std::optional(reader.positive_number(key));
}

// `by_default` says which layers have the window if layer_types does not.
void read_windows(ConfigReader& reader, Config& config, bool is_on,
                  absl::FunctionRef<bool(int64_t)> by_default) {
  const Json types = reader.find("layer_types");
  const auto is_known = [](const Json& type) {
    return type == "full_attention" || type == "sliding_attention";
  };
  if (!types.is_null() && (!types.is_array() || std::ssize(types) != config.layers ||
                           !std::ranges::all_of(types, is_known))) {
    reader.refuse("layer_types", "cannot be used",
                  absl::StrCat("List full_attention or sliding_attention for each of the ",
                               config.layers, " layers"));
    return;
  }
  const bool has_window = !reader.find("sliding_window").is_null() && is_on;
  for (int64_t layer = 0; layer < config.layers && reader.status().ok(); ++layer) {
    if (types.is_null() ? has_window && by_default(layer) : types[layer] == "sliding_attention") {
      config.variant.windowed_layers.push_back(layer);
    }
  }
  if (has_window) {
    config.variant.window = reader.size("sliding_window");
  } else if (!config.variant.windowed_layers.empty()) {
    reader.refuse("layer_types", "has sliding_attention, but the model has no window",
                  "Set sliding_window, and use_sliding_window if the family has that key");
  }
}

bool every_layer(int64_t /*layer*/) { return true; }

// For a family that does not read layer_types.
void read_window_of_all_layers(ConfigReader& reader, Config& config, bool is_on) {
  if (!reader.find("sliding_window").is_null() && is_on) {
    config.variant.window = reader.size("sliding_window");
    config.variant.windowed_layers.resize(reader.status().ok() ? config.layers : 0);
    std::iota(config.variant.windowed_layers.begin(), config.variant.windowed_layers.end(), 0);
  }
}

void read_attention_bias(ConfigReader& reader, Variant& variant) {
  variant.has_input_biases = variant.has_output_bias = reader.flag("attention_bias", false);
}

void read_basics(ConfigReader& reader, Config& config) {
  config.variant.activation = read_activation(reader, "hidden_act");
  config.variant.rotary = read_whole_rotary(reader, config.head_size);
}

void read_llama(ConfigReader& reader, Config& config) {
  read_basics(reader, config);
  read_attention_bias(reader, config.variant);
  config.variant.has_mlp_biases = reader.flag("mlp_bias", false);
}

// transformers loads a file with layer_types as a Ministral, which follows them.
void read_mistral(ConfigReader& reader, Config& config) {
  read_basics(reader, config);
  read_windows(reader, config, true, every_layer);
}

void read_qwen2(ConfigReader& reader, Config& config) {
  read_basics(reader, config);
  config.variant.has_input_biases = true;
  reader.require_absent_or("use_mrope", false);
  const std::optional<int64_t> first = as_integer(reader.find("max_window_layers"));
  const bool is_on = reader.flag("use_sliding_window", false);
  if (is_on && !first) {
    reader.refuse("max_window_layers", "cannot be used",
                  "Give the first layer that has the window");
  }
  read_windows(reader, config, is_on, [&](int64_t layer) { return layer >= first; });
}

void read_qwen3(ConfigReader& reader, Config& config) {
  read_qwen2(reader, config);
  read_attention_bias(reader, config.variant);
  config.variant.head_norm = HeadNorm::kEachHead;
}

void read_mixtral(ConfigReader& reader, Config& config) {
  read_basics(reader, config);
  read_window_of_all_layers(reader, config, true);
  config.variant.mixture = read_mixtral_experts(reader, config);
}

// Its even layers have the window, up to max_window_layers.
void read_qwen2_moe(ConfigReader& reader, Config& config) {
  read_basics(reader, config);
  config.variant.has_input_biases = reader.flag("qkv_bias", true);
  const int64_t end = as_integer(reader.find("max_window_layers")).value_or(0);
  read_windows(reader, config, reader.flag("use_sliding_window", false),
               [&](int64_t layer) { return layer % 2 == 0 && layer < end; });
  config.variant.mixture = read_qwen_experts(reader, config);
  config.variant.mixture.shared_size = reader.size("shared_expert_intermediate_size");
}

void read_qwen3_moe(ConfigReader& reader, Config& config) {
  read_basics(reader, config);
  read_attention_bias(reader, config.variant);
  config.variant.head_norm = HeadNorm::kEachHead;
  read_window_of_all_layers(reader, config, reader.flag("use_sliding_window", false));
  // The published files have it, and transformers does not read it.
  reader.find("max_window_layers");
  config.variant.mixture = read_qwen_experts(reader, config);
}

// Every `period`-th layer sees the whole example.
void read_gemma(ConfigReader& reader, Config& config, int64_t period) {
  Variant& variant = config.variant;
  reader.require_absent_or("use_bidirectional_attention", false);
  read_attention_bias(reader, variant);
  variant.activation = read_activation(reader, "hidden_activation");
  variant.has_norms_after = variant.norms_add_one = true;
  variant.embedding_scale = std::sqrt(config.hidden_size);
  variant.score_scale = 1 / std::sqrt(reader.positive_number("query_pre_attn_scalar"));
  variant.logit_cap = read_cap(reader, "final_logit_softcapping");
  read_windows(reader, config, true, [&](int64_t layer) { return (layer + 1) % period != 0; });
  // The published files have these too, and transformers reads none of them.
  for (const char* key : {"hidden_act", "cache_implementation", "sliding_window_size"}) {
    reader.find(key);
  }
}

void read_gemma2(ConfigReader& reader, Config& config) {
  read_gemma(reader, config, 2);
  config.variant.rotary = read_whole_rotary(reader, config.head_size);
  config.variant.score_cap = read_cap(reader, "attn_logit_softcapping");
}

void read_gemma3(ConfigReader& reader, Config& config) {
  read_gemma(reader, config, reader.size("sliding_window_pattern", 6));
  config.variant.head_norm = HeadNorm::kEachHead;
  if (read_cap(reader, "attn_logit_softcapping")) {
    reader.note("attn_logit_softcapping", "is not used, as in transformers' Gemma 3.");
  }
  const std::string full = "rope_parameters/full_attention";
  reader.find("rope_parameters");
  reader.find(full);
  const double base =
      reader.positive_number(full + "/rope_theta", reader.positive_number("rope_theta", 1e6));
  config.variant.rotary =
      read_rotary(reader, {rotary_section(reader, full), base, config.head_size});
  const std::string sliding = "rope_parameters/sliding_attention";
  reader.find(sliding);
  config.variant.windowed_rotary = read_rotary(
      reader, {sliding, reader.positive_number("rope_local_base_freq", 1e4), config.head_size});
}

void read_phi3(ConfigReader& reader, Config& config) {
  Variant& variant = config.variant;
  variant.activation = read_activation(reader, "hidden_act");
  variant.fuses_projections = true;
  variant.residual_dropout = reader.probability("resid_pdrop", 0);
  if (reader.probability("embd_pdrop", 0) > 0) {
    reader.note("embd_pdrop", "is not used, as in transformers' Phi-3.");
  }
  for (const char* key : {"attention_bias", "mlp_bias", "lm_head_bias"}) {
    reader.require_absent_or(key, false);
  }
  read_windows(reader, config, true, every_layer);
  const std::string section = rotary_section(reader);
  const std::string inner = section + "/partial_rotary_factor";
  const double outer = reader.positive_number("partial_rotary_factor", 1);
  const double share = reader.positive_number(inner, outer);
  auto features =
      static_cast<int64_t>(static_cast<double>(config.head_size) * std::min(share, 1.0));
  if (share > 1 || features < 2 || features % 2 != 0) {
    reader.refuse(
        reader.find(inner).is_null() ? "partial_rotary_factor" : inner, "cannot be used",
        absl::StrCat("It must leave an even number of a head's ", config.head_size, " features"));
    features = 2;
  }
  variant.rotary = read_rotary(reader, {.section = section,
                                        .base = reader.positive_number("rope_theta", 1e4),
                                        .features = features,
                                        .means_longrope_by_yarn = true});
}

void read_olmo2(ConfigReader& reader, Config& config) {
  read_basics(reader, config);
  read_attention_bias(reader, config.variant);
  config.variant.head_norm = HeadNorm::kAllHeads;
  config.variant.has_norms_before = false;
  config.variant.has_norms_after = true;
}

// clang-format off
constexpr Family kFamilies[] = {
  {"llama", R"({"max_position_embeddings": 2048})", read_llama},
  {"mistral", R"({"num_key_value_heads": 8, "sliding_window": 4096,
                  "max_position_embeddings": 131072})", read_mistral},
  {"qwen2", R"({"num_key_value_heads": 32, "sliding_window": 4096, "max_window_layers": 28,
                "max_position_embeddings": 32768})", read_qwen2},
  {"qwen3", R"({"num_key_value_heads": 32, "head_dim": 128, "sliding_window": 4096,
                "max_window_layers": 28, "max_position_embeddings": 32768})", read_qwen3},
  {"gemma2", R"({"num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096,
                 "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256,
                 "attn_logit_softcapping": 50, "final_logit_softcapping": 30, "pad_token_id": 0,
                 "tie_word_embeddings": true, "max_position_embeddings": 8192})", read_gemma2},
  {"gemma3_text", R"({"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                      "vocab_size": 262208, "sliding_window": 4096, "pad_token_id": 0,
                      "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256,
                      "tie_word_embeddings": true, "max_position_embeddings": 131072})",
   read_gemma3},
  {"phi3", R"({"rms_norm_eps": 1e-5, "pad_token_id": 32000, "max_position_embeddings": 4096,
               "original_max_position_embeddings": 4096})", read_phi3},
  {"olmo2", R"({"rms_norm_eps": 1e-5, "pad_token_id": 1, "max_position_embeddings": 2048})",
   read_olmo2},
  {"mixtral", R"({"num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
                  "num_experts_per_tok": 2, "max_position_embeddings": 131072})", read_mixtral},
  {"qwen2_moe", R"({"num_key_value_heads": 16, "sliding_window": 4096, "max_window_layers": 28,
                    "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632,
                    "num_experts_per_tok": 4, "max_position_embeddings": 32768})", read_qwen2_moe},
  {"qwen3_moe", R"({"num_key_value_heads": 4, "sliding_window": 4096, "moe_intermediate_size": 768,
                    "num_experts_per_tok": 8, "max_position_embeddings": 32768})", read_qwen3_moe},
};
// clang-format on

}  // namespace

std::span<const Family> families() { return kFamilies; }

Rotary read_whole_rotary(ConfigReader& reader, int64_t head_size, bool may_have_gain) {
  const std::string section = rotary_section(reader);
  reader.require_absent_or("partial_rotary_factor", 1);
  reader.require_absent_or(section + "/partial_rotary_factor", 1);
  return read_rotary(
      reader, {section, reader.positive_number("rope_theta", 1e4), head_size, may_have_gain});
}

}  // namespace lockstep::llama

#include "models/llama/mixture.h"

#include <numeric>

#include "common/expert_rooms.h"
#include "runtime/job/values.h"

namespace lockstep::llama {
namespace {

// transformers takes either name for the number of experts.
int64_t read_expert_count(ConfigReader& reader, int64_t fallback) {
  const bool has_local_name = !reader.find("num_local_experts").is_null();
  const char* key = has_local_name ? "num_local_experts" : "num_experts";
  const int64_t experts = reader.size(key, fallback);
  if (has_local_name && reader.size("num_experts", experts) != experts) {
    reader.refuse("num_experts", "contradicts num_local_experts", "Keep one of the two");
  }
  if (experts > kMostExperts) {
    reader.refuse(key, "is too many", absl::StrCat("Use at most ", kMostExperts));
  }
  return experts;
}

Mixture read_router(ConfigReader& reader, int64_t default_experts) {
  Mixture mixture = {.experts = read_expert_count(reader, default_experts),
                     .choices = reader.size("num_experts_per_tok")};
  if (mixture.choices > mixture.experts) {
    reader.refuse("num_experts_per_tok",
                  absl::StrCat("is more than the ", mixture.experts, " experts"), "Lower it");
  }
  const double weight = reader.find("router_aux_loss_coef") == 0
                            ? 0
                            : reader.positive_number("router_aux_loss_coef", 0.001);
  mixture.balance_weight = reader.flag("output_router_logits", false) ? weight : 0;
  return mixture;
}

}  // namespace

Mixture read_mixtral_experts(ConfigReader& reader, const Config& config) {
  reader.require_absent_or("router_jitter_noise", 0);
  Mixture mixture = read_router(reader, 8);
  mixture.inner_size = config.intermediate_size;
  mixture.has_mixtrals_names = true;
  mixture.layers.resize(reader.status().ok() ? config.layers : 0);
  std::iota(mixture.layers.begin(), mixture.layers.end(), 0);
  return mixture;
}

Mixture read_qwen_experts(ConfigReader& reader, const Config& config) {
  Mixture mixture = read_router(reader, reader.find("model_type") == "qwen2_moe" ? 60 : 128);
  mixture.inner_size = reader.size("moe_intermediate_size");
  mixture.renormalizes = reader.flag("norm_topk_prob", false);
  const int64_t period = reader.size("decoder_sparse_step", 1);
  const Json dense = reader.find("mlp_only_layers");
  if (!dense.is_null() && !(dense.is_array() && std::ranges::all_of(dense, [](const Json& layer) {
                              return layer.is_number_integer();
                            }))) {
    reader.refuse("mlp_only_layers", "cannot be used", "List the numbers of layers, from 0");
  }
  for (int64_t layer = 0; layer < config.layers && reader.status().ok(); ++layer) {
    if ((layer + 1) % period == 0 && std::count(dense.begin(), dense.end(), layer) == 0) {
      mixture.layers.push_back(layer);
    }
  }
  return mixture;
}

}  // namespace lockstep::llama

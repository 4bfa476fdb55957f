#include "models/manual/weight_list.h"

namespace lockstep::manual {

std::vector<WeightDescription> list_weights(const llama::Config& config) {
  const int64_t hidden = config.hidden_size;
  const int64_t mlp = config.intermediate_size;
  std::vector<WeightDescription> weights = {
      {"model.embed_tokens.weight", {config.vocabulary, hidden}, 0, true}};
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    const auto named = [&](const char* name) {
      return absl::StrCat("model.layers.", layer, ".", name, ".weight");
    };
    weights.insert(weights.end(), {{named("input_layernorm"), {hidden}},
                                   {named("self_attn.q_proj"), {config.query_width(), hidden}, 0},
                                   {named("self_attn.k_proj"), {config.key_width(), hidden}, 0},
                                   {named("self_attn.v_proj"), {config.key_width(), hidden}, 0},
                                   {named("self_attn.o_proj"), {hidden, config.query_width()}, 1},
                                   {named("post_attention_layernorm"), {hidden}},
                                   {named("mlp.gate_proj"), {mlp, hidden}, 0, true},
                                   {named("mlp.up_proj"), {mlp, hidden}, 0, true},
                                   {named("mlp.down_proj"), {hidden, mlp}, 1, true}});
  }
  weights.push_back({"model.norm.weight", {hidden}});
  if (!config.is_head_tied) {
    weights.push_back({"lm_head.weight", {config.vocabulary, hidden}, 0, true});
  }
  return weights;
}

}  // namespace lockstep::manual

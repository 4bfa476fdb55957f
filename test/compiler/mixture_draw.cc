#include "test/compiler/mixture_draw.h"

#include <cstring>

#include "runtime/io/file.h"

namespace lockstep::testing {
namespace {

// `file` is the text of a safetensors file of float32 tensors.
void tie_routers(std::string& file, Routers routers) {
  uint64_t header_size = 0;
  std::memcpy(&header_size, file.data(), sizeof(header_size));
  const Json header = Json::parse(file.substr(sizeof(header_size), header_size));
  for (const auto& [name, tensor] : header.items()) {
    if (!name.ends_with(".gate.weight")) {
      continue;
    }
    char* rows = &file[sizeof(header_size) + header_size + tensor["data_offsets"][0].get<size_t>()];
    const size_t experts = tensor["shape"][0];
    const size_t row_bytes = tensor["shape"][1].get<size_t>() * sizeof(float);
    for (size_t expert = 1; expert < experts; ++expert) {
      if (routers == Routers::kAllTied || expert % 2 == 1) {
        std::memcpy(rows + expert * row_bytes, rows + (expert - 1) * row_bytes, row_bytes);
      }
    }
  }
}

}  // namespace

MixtureDraw::MixtureDraw(int index) : LayoutDraw(kExpertSeeds + index) {
  routers = index % 4 == 1   ? Routers::kAllTied
            : index % 4 == 3 ? Routers::kPairsTied
                             : Routers::kRandom;
  draw_model();
  draw_job();
  job.update(task_keys(one_of({"dpo", "sft", "pretrain"})));
  job.update({{"router_aux_loss_coef", chance(3) ? 0 : 0.1},
              {"do_eval", chance(3)},
              {"eval_iters", 1},
              {"scale_loss", 4},
              {"bf16", index % 3 == 1},
              {"fp16", index % 3 == 2},
              {"lora", chance(6)}});
  if (chance(3)) {
    draw_plan();
  }
}

void MixtureDraw::draw_model() {
  const int experts = expert_ranks_ * one_of<int>({expert_ranks_ > 1 ? 1 : 5, 2, 3, 4, 8});
  const bool sends_all_to_one = routers == Routers::kAllTied && chance(2);
  model = {{"model_type", one_of({"mixtral", "qwen2_moe", "qwen3_moe"})},
           {"num_attention_heads", heads_.query},
           {"num_key_value_heads", heads_.key_value},
           {"head_dim", heads_.size},
           {"num_hidden_layers", layers_},
           {"hidden_size", one_of<int>({16, 22, 24, 37})},
           {"hidden_act", one_of({"silu", "silu", "gelu", "relu2"})},
           {"intermediate_size", 10 + up_to(30)},
           {"moe_intermediate_size", 3 + up_to(30)},
           {"shared_expert_intermediate_size", 10 + up_to(30)},
           {"num_experts", experts},
           {"num_experts_per_tok", sends_all_to_one ? 1 : up_to(std::min(experts, 4))},
           {"norm_topk_prob", chance(2)},
           {"mlp_only_layers", layers_ > 1 && chance(3) ? Json::array({0}) : Json::array()},
           {"sliding_window", 3 + up_to(100)},
           {"use_sliding_window", chance(2)},
           {"attention_dropout", chance(5) ? 0.2 : 0},
           {"tie_word_embeddings", chance(2)}};
}

void MixtureDraw::draw_plan() {
  if (chance(3)) {
    layout["parallelize"] = "auto";
    return;
  }
  Json& plan = layout["parallelize"]["mp_config"]["parallelize_plan"] = Json::object();
  for (const char* weight : {".*experts", ".*(q|k|v)_proj", ".*o_proj"}) {
    if (!chance(3)) {
      plan[weight].push_back(draw_weight_split());
    }
  }
  for (int count = up_to(3); count > 0; --count) {
    const std::string placement = draw_placement();
    plan[one_of({".*experts", ".*\\.gate", ".*layernorm", ".*self_attn"})].push_back(
        draw_annotation(placement));
  }
}

std::filesystem::path MixtureFixture::mixture_job(const Json& model, Routers routers) {
  std::filesystem::path random = small_job(model);
  if (routers == Routers::kRandom) {
    return random;
  }
  EXPECT_EQ(train_into("tied", random, {{"max_steps", 1}, {"global_batch_size", 1}}),
            absl::OkStatus());
  std::string weights = read_file(folder_ / "tied/model.safetensors").value();
  tie_routers(weights, routers);
  folder_.write("tied/model.safetensors", weights);
  const Json keys = with(read_json_document(random)->object,
                         {{"model_name_or_path", "tied"}, {"continue_training", true}});
  return folder_.write("tied.json", keys.dump());
}

}  // namespace lockstep::testing

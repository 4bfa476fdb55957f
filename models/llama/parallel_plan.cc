#include "models/llama/model.h"

namespace lockstep::llama {

// Megatron's split: each block fans out by columns and closes by rows, for one reduction. Experts
// are too narrow for that, so each tensor rank gets some of them whole.
ParallelConfig CausalLanguageModel::parallel_plan() const {
  ParallelConfig plan = {
      .mp_config = {{"model.embed_tokens", RowWiseParallel()},
                    {"model.layers.*.self_attn.(q|k|v|qkv)_proj", ColWiseParallel()},
                    {"model.layers.*.self_attn.o_proj", RowWiseParallel()},
                    {"lm_head", ColWiseParallel()}},
      .sp_config = {{"model.embed_tokens", SequenceParallelBegin()},
                    {"model.norm", SequenceParallelEnd()}},
      .pp_config = {.split_spec = "model.layers"}};
  if (has_dense_mlps_) {
    plan.mp_config.push_back({"model.layers.*.mlp.*(gate|up|gate_up)_proj", ColWiseParallel()});
    plan.mp_config.push_back({"model.layers.*.mlp.*down_proj", RowWiseParallel()});
  }
  if (!mixture_.layers.empty()) {
    plan.mp_config.push_back({"model.layers.*.experts", ColWiseParallel()});
  }
  return plan;
}

}  // namespace lockstep::llama

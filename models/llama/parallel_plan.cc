#include "models/llama/model.h"

namespace lockstep::llama {

// Megatron's split: each block fans out by columns and closes by rows, for one reduction.
ParallelConfig CausalLanguageModel::parallel_plan() const {
  return {.mp_config =
              {
                  {"model.embed_tokens", RowWiseParallel()},
                  {"model.layers.*.self_attn.(q|k|v|qkv)_proj", ColWiseParallel()},
                  {"model.layers.*.self_attn.o_proj", RowWiseParallel()},
                  {"model.layers.*.mlp.(gate|up|gate_up)_proj", ColWiseParallel()},
                  {"model.layers.*.mlp.down_proj", RowWiseParallel()},
                  {"lm_head", ColWiseParallel()},
              },
          .sp_config = {{"model.embed_tokens", SequenceParallelBegin()},
                        {"model.norm", SequenceParallelEnd()}},
          .pp_config = {.split_spec = "model.layers"}};
}

}  // namespace lockstep::llama

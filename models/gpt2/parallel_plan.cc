#include "models/gpt2/model.h"

namespace lockstep::gpt2 {

// Megatron's split. The table of positions is small, and stays whole.
ParallelConfig HeadModel::parallel_plan() const {
  return {.mp_config =
              {
                  {"transformer.wte", RowWiseParallel()},
                  {"transformer.h.*.attn.c_attn", ColWiseParallel()},
                  {"transformer.h.*.attn.c_proj", RowWiseParallel()},
                  {"transformer.h.*.mlp.c_fc", ColWiseParallel()},
                  {"transformer.h.*.mlp.c_proj", RowWiseParallel()},
                  {"lm_head", ColWiseParallel()},
              },
          .sp_config = {{"transformer.wte", SequenceParallelBegin()},
                        {"transformer.ln_f", SequenceParallelEnd()}},
          .pp_config = {.split_spec = "transformer.h"}};
}

}  // namespace lockstep::gpt2

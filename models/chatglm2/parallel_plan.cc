#include "models/chatglm2/model.h"

namespace lockstep::chatglm2 {

// Megatron's split. Fused weights split part by part, so the degree is not limited by the KV
// groups.
ParallelConfig ConditionalGeneration::parallel_plan() const {
  return {
      .mp_config =
          {
              {"transformer.embedding.word_embeddings", RowWiseParallel()},
              {"transformer.encoder.layers.*.self_attention.query_key_value", ColWiseParallel()},
              {"transformer.encoder.layers.*.self_attention.dense", RowWiseParallel()},
              {"transformer.encoder.layers.*.mlp.dense_h_to_4h", ColWiseParallel()},
              {"transformer.encoder.layers.*.mlp.dense_4h_to_h", RowWiseParallel()},
              {"transformer.output_layer", ColWiseParallel()},
          },
      .sp_config = {{"transformer.embedding.word_embeddings", SequenceParallelBegin()},
                    {"transformer.encoder.final_layernorm", SequenceParallelEnd()}},
      .pp_config = {.split_spec = "transformer.encoder.layers"}};
}

}  // namespace lockstep::chatglm2

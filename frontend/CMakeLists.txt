# No installed header includes MLIR, so that a model's own files compile quickly.
lockstep_library(frontend
                 SOURCES experts.cc expression.cc functions.cc graph.cc layers.cc lora.cc misuse.cc
                         module.cc module_search.cc parallel_config_json.cc parallelize.cc recompute.cc
                         rowwise_op.cc split_points.cc tensor.cc
                 PUBLIC lockstep_job
                 PRIVATE lockstep_tensor_dialect lockstep_text)

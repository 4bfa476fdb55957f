# Only graph.cc and tensor.cc include MLIR, so that a model's own files compile quickly.
lockstep_library(frontend
                 SOURCES graph.cc layers.cc module.cc module_search.cc parallel_config_json.cc
                         parallelize.cc recompute.cc split_points.cc tensor.cc
                 PUBLIC lockstep_job
                 PRIVATE lockstep_tensor_dialect lockstep_text)

lockstep_tablegen(generated passes.td passes.h.inc -gen-pass-decls -name Lockstep)

lockstep_library(passes
  SOURCES ${generated} add_optimizer.cc assign_buffers.cc autodiff.cc cut_grains.cc
          factor_sharding.cc fuse_swiglu.cc insert_copies.cc insert_reshards.cc localize.cc
          lower_reshards.cc merge_siblings.cc propagate.cc sum_batch_in_fixed_point.cc
  PUBLIC lockstep_tensor_dialect)

lockstep_tablegen(generated passes.td passes.h.inc -gen-pass-decls -name Lockstep)

lockstep_library(passes
  SOURCES ${generated} add_optimizer.cc arena_space.cc assign_buffers.cc autodiff.cc
          choose_shardings.cc
          cut_blocks.cc cut_grains.cc discrete_minimum.cc factor_sharding.cc footprint.cc
          form_buckets.cc
          fuse_residual_norm.cc fuse_siblings.cc fuse_swiglu.cc fuse_update.cc insert_copies.cc
          insert_reshards.cc localize.cc lower_precision.cc lower_reshards.cc merge_siblings.cc
          options.cc overlap.cc place_regions.cc propagate.cc recompute.cc reshard_remarks.cc
          scale_loss.cc schedule.cc shard_state.cc split_stages.cc split_update.cc
          sum_batch_in_fixed_point.cc sum_batch_in_floats.cc
  PUBLIC lockstep_tensor_dialect lockstep_common)

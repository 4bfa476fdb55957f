lockstep_library(device SOURCES cost.cc kernel_call.cc named_kernels.cc tensor_view.cc
                 PUBLIC lockstep_rowwise absl::inlined_vector absl::function_ref)
# The CUDA module has a copy of both.
set_target_properties(lockstep_common lockstep_device PROPERTIES POSITION_INDEPENDENT_CODE ON)

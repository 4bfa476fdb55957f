lockstep_library(device SOURCES kernel_call.cc tensor_view.cc wide_sum.cc
                 PUBLIC lockstep_common absl::inlined_vector absl::function_ref)

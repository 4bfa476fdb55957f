lockstep_library(rowwise SOURCES builder.cc derivative.cc expression.cc formulas.cc text.cc
                 PUBLIC lockstep_common)
# The CUDA module has a copy.
set_target_properties(lockstep_rowwise PROPERTIES POSITION_INDEPENDENT_CODE ON)

lockstep_library(abi SOURCES signatures.cc PUBLIC lockstep_rowwise)

lockstep_library(weights
  SOURCES adapter_files.cc carried_files.cc merge.cc same_weights.cc saved_model.cc
          stored_tensors.cc tied_head.cc weights.cc
  PUBLIC lockstep_engine
  PRIVATE lockstep_cpu)

lockstep_library(weights
  SOURCES carried_files.cc same_weights.cc saved_model.cc stored_tensors.cc tied_head.cc weights.cc
  PUBLIC lockstep_engine
  PRIVATE lockstep_cpu)

lockstep_library(data
  SOURCES fields.cc packing.cc preference_data.cc preference_text.cc truncation.cc
  PUBLIC lockstep_text)

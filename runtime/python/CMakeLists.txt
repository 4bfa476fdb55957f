lockstep_library(python SOURCES worker.cc PUBLIC lockstep_io)

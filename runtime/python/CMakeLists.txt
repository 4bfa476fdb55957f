lockstep_library(python SOURCES caller.cc worker.cc PUBLIC lockstep_io)

lockstep_library(python SOURCES caller.cc worker.cc worker_pool.cc PUBLIC lockstep_io)

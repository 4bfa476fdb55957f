lockstep_library(transport SOURCES collectives.cc mesh.cc thread_transport.cc
                 PUBLIC lockstep_device Threads::Threads)

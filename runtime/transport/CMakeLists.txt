lockstep_library(transport
  SOURCES collectives.cc communication_stream.cc exceptions.cc launch.cc mesh.cc mpi_library.cc
          mpi_transport.cc processes.cc thread_transport.cc
  PUBLIC lockstep_device Threads::Threads
  PRIVATE ${CMAKE_DL_LIBS})

// How this process was started, by what launchers leave in the environment.
#pragma once

#include "runtime/transport/mpi_library.h"

namespace lockstep {

struct Launch {
  int count = 0;  // Of the processes that MPI can connect. Zero without such a launcher.
  MpiLibrary::Family family = MpiLibrary::Family::kOpenMpi;
};

Launch find_launch();

// For a command that trains. If Slurm started several tasks that MPI cannot connect, all but the
// first are refused, and the first gets a line for its log.
absl::StatusOr<std::string> check_unconnected_tasks();

}  // namespace lockstep

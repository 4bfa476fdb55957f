// The one way in which any thread calls MPI.
#pragma once

#include <vector>

#include <mpi.h>

#include "absl/functional/function_ref.h"

namespace lockstep {

using MpiRequests = std::vector<MPI_Request>;

// Runs `post` while no other thread is in MPI, and waits for the requests that it adds. MPI's own
// waits spin, which would take a core from the kernels and from ranks that share it.
std::vector<MPI_Status> post_and_wait(absl::FunctionRef<void(MpiRequests&)> post);

}  // namespace lockstep

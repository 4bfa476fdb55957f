#pragma once

#include <memory>

#include "runtime/transport/transport.h"

namespace lockstep {

// The end of the rank that this process is. A channel's number is its tag.
std::unique_ptr<Transport> make_mpi_transport(int rank, Device& device);

}  // namespace lockstep

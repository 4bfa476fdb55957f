#pragma once

#include <memory>
#include <vector>

#include "runtime/transport/transport.h"

namespace lockstep {

// An end for each device, for ranks that are threads of this process. The receiver copies straight
// from the sender's arena. Waits block, so any number of ranks can share a core.
std::vector<std::unique_ptr<Transport>> make_thread_transports(std::span<Device* const> devices);

}  // namespace lockstep

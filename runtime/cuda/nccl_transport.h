#pragma once

#include "runtime/cuda/back_end.h"

namespace lockstep::cuda {

// See BackEnd::make_transports.
std::vector<std::unique_ptr<Transport>> make_nccl_transports(std::span<Device* const> devices,
                                                             const NcclOptions& options);

}  // namespace lockstep::cuda

// The generated kernels that this process has compiled. All ranks share them.
#pragma once

#include <cuda_runtime_api.h>

#include "common/status.h"

namespace lockstep::cuda {

// The kernel `name` of rowwise_prelude() and `text`, loaded on the current GPU, which has that
// compute capability. It stays until the process ends. Any thread may call this.
absl::StatusOr<cudaKernel_t> load_kernel(const std::string& text, const char* name, int capability);

}  // namespace lockstep::cuda

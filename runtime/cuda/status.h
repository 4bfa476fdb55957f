// Turns the results of CUDA's calls into statuses that name the call.
#pragma once

#include <cuda_runtime_api.h>

#include "common/status.h"

namespace lockstep::cuda {

inline absl::Status checked(cudaError_t result, const char* call) {
  return result == cudaSuccess ? absl::OkStatus()
                               : failure(call, " failed: ", cudaGetErrorString(result), ".");
}

// For destructors. After a fault every call fails alike, and that fault has been reported.
inline void ignore(cudaError_t /*result*/) {}

}  // namespace lockstep::cuda

// `checked` has an overload for each library's type of result.
#define RETURN_IF_FAILED(function, ...) RETURN_IF_ERROR(checked(function(__VA_ARGS__), #function))

// cuBLASLt does not promise that a row's result is the same in a product of another shape, so this
// tries it at start-up.
#pragma once

#include "runtime/cuda/cublas_products.h"
#include "runtime/cuda/staging.h"

namespace lockstep::cuda {

// For each form of product on `type`, pins the best algorithm that gives the bits of our own kernel
// on every trial shape, if there is one. Nothing is chosen by timing.
absl::Status pin_algorithms(CublasProducts& cublas, ElementType type, Queue& queue,
                            Staging& staging);

}  // namespace lockstep::cuda

// A few small calls that hold the Hopper kernels against the reference kernels at start-up. If a
// chip or a compiler ever makes them differ, a job loses speed and not its results.
#pragma once

#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/staging.h"

namespace lockstep::cuda {

// The first kernel that fails on `type` and how, as a clause. Empty if all give the same bits.
absl::StatusOr<std::string> find_wrong_hopper_kernel(const KernelTable& kernels, ElementType type,
                                                     Queue queue, Staging& staging);

}  // namespace lockstep::cuda

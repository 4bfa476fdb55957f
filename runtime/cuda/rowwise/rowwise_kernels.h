// `rowwise` and `rowwise_weight_grad` on one GPU.
#pragma once

#include <map>

#include "common/status.h"
#include "runtime/cuda/kernels/kernels.h"
#include "runtime/cuda/rowwise/source.h"

namespace lockstep::cuda {

// Its GPU must be current. Its calls are for the compute stream, so they come one at a time.
class RowwiseKernels {
 public:
  explicit RowwiseKernels(const cudaDeviceProp& properties)
      : capability_(10 * properties.major + properties.minor) {}

  static bool has(const std::string& kernel) {
    return kernel == kRowwise || kernel == kRowwiseWeightGrad;
  }

  // Compiles and loads the call's kernels. Loading may wait for all that runs on the GPU, so it can
  // deadlock once NCCL's kernels are in flight.
  absl::Status prepare(const KernelCall& call) { return loaded_for(CallForm::of(call)).status(); }
  // Prepares the call if it must. Errors of the launches themselves go to the queue.
  absl::Status launch(Queue& queue, const KernelCall& call);

  struct Loaded {
    RowwiseSource source;
    cudaKernel_t of_groups = nullptr;
    cudaKernel_t of_slabs = nullptr;
  };

 private:
  absl::StatusOr<const Loaded*> loaded_for(const CallForm& form);

  const int capability_;
  std::map<CallForm, Loaded> loaded_;
};

}  // namespace lockstep::cuda

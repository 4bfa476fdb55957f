// The CUDA back end is a module that is loaded only when a job wants a GPU. So the commands start
// where CUDA's libraries are missing, and a CPU job does not pay for mapping them.
#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "runtime/transport/transport.h"

namespace lockstep::cuda {

struct GpuFacts {
  std::string name;
  std::string id;  // The same in every process of a host.
  int64_t free_bytes = 0;
  std::string generation;  // Its compute capability, as in "sm_90".
};

struct GpuOptions {
  int gpu = 0;
  ElementType precision = ElementType::kFloat32;
  bool is_exact = true;
  bool uses_cublas = true;
};

struct NcclOptions {
  int first_rank = 0;
  bool is_exact = true;
  std::chrono::seconds timeout;
  // Called once, from any thread, with the first failure of any of the ranks.
  std::function<void(const absl::Status&)> on_failure;
  // Called before a rank connects, with an estimate of the memory that its communicators will take.
  std::function<absl::Status(int rank, int64_t bytes)> check_room;
};

class BackEnd {
 public:
  virtual ~BackEnd() = default;

  // At least one, or else the reason why there is none.
  virtual absl::StatusOr<int> count_gpus() = 0;
  virtual absl::StatusOr<GpuFacts> describe(int gpu) = 0;
  virtual absl::StatusOr<std::unique_ptr<Device>> make_device(const GpuOptions& options) = 0;
  // For consecutive ranks, on devices from make_device() that each have a GPU of their own.
  virtual std::vector<std::unique_ptr<Transport>> make_transports(std::span<Device* const> devices,
                                                                  const NcclOptions& options) = 0;
};

// From the file that LOCKSTEP_CUDA_MODULE names, or else from the one that was built with this
// program. An error's message says why not, as a clause.
absl::StatusOr<BackEnd*> load_back_end();

// Before anything can start the driver, as MPI may, and before any thread.
void prepare_environment();

// Whether the user has chosen to leave a pipeline's receives where its plan starts them, which is
// outside NCCL's rules.
bool keeps_early_receives();

// Cheap where there is no driver. Where there is one that cannot be used, it warns once.
bool is_gpu_here();

// Without loading the module.
std::unique_ptr<KernelSet> describe_kernels();

}  // namespace lockstep::cuda

extern "C" lockstep::cuda::BackEnd* lockstep_cuda_back_end();

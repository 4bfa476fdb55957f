#include "runtime/engine/devices.h"

#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/back_end.h"

namespace lockstep {

bool uses_gpu(const DeviceKeys& job) {
  return job.device == "auto" ? cuda::is_gpu_here() : job.device != "cpu";
}

std::string product_path(const KeyGroups<DeviceKeys, NumericsKeys>& job) {
  if (uses_gpu(job)) {
    return gpu_product_path();
  }
  const absl::StatusOr<const cpu::Primitives*> primitives = cpu::select_primitives(job.cpu_kernels);
  return job.bf16 && primitives.ok() && (*primitives)->multiply_pairs != nullptr
             ? (*primitives)->name
             : "float32";
}

std::unique_ptr<KernelSet> kernels_for(const DeviceKeys& job) {
  if (uses_gpu(job)) {
    return cuda::describe_kernels();
  }
  // The instruction set is chosen where the plan runs, and all have the same kernels.
  return cpu::make_device({*cpu::select_primitives("auto"), 1, false});
}

std::vector<MemoryUse> with_scratch(const DeviceKeys& job, std::vector<MemoryUse> stages) {
  for (MemoryUse& use : stages) {
    use.scratch = uses_gpu(job) ? kGpuScratchBytes : 0;
    use.total += use.scratch;
  }
  return stages;
}

std::vector<Rank> join_ranks(std::vector<std::unique_ptr<Device>> devices,
                             std::vector<std::unique_ptr<Transport>> transports) {
  std::vector<Rank> ranks(devices.size());
  for (size_t index = 0; index < ranks.size(); ++index) {
    ranks[index] = {transports[index]->rank(), std::move(devices[index]),
                    std::move(transports[index])};
  }
  return ranks;
}

std::vector<Device*> pointers_to(const std::vector<std::unique_ptr<Device>>& devices) {
  std::vector<Device*> pointers(devices.size());
  std::ranges::transform(devices, pointers.begin(), &std::unique_ptr<Device>::get);
  return pointers;
}

}  // namespace lockstep

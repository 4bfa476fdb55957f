// Which kind of device a job gets, and this process's ranks on it.
#pragma once

#include "runtime/engine/engine.h"
#include "runtime/engine/profiler.h"

namespace lockstep {

struct Rank {
  int index = 0;
  std::unique_ptr<Device> device;
  std::unique_ptr<Transport> transport;
  std::unique_ptr<Profiler> profiler;  // If the job asks for one.
  std::unique_ptr<Engine> engine;
};

bool uses_gpu(const DeviceKeys& job);

// What multiplies the job's matrices here. Two runs share their bits only if they share this.
std::string product_path(const KeyGroups<DeviceKeys, NumericsKeys>& job);
// Such as "cuda sm_90", by this process's first GPU. Just "cuda" if it has none that it can use.
std::string gpu_product_path();

// Of the job's kind of device, which this machine need not have.
std::unique_ptr<KernelSet> kernels_for(const DeviceKeys& job);
// Adds what the job's kind of device takes for itself.
std::vector<MemoryUse> with_scratch(const DeviceKeys& job, std::vector<MemoryUse> stages);

// These two make ranks without engines. `neighbours` are the ranks on this host. They refuse a
// program that needs more memory than there is.
absl::StatusOr<std::vector<Rank>> make_cpu_ranks(const Program& program,
                                                 const std::vector<int>& neighbours);
absl::StatusOr<std::vector<Rank>> make_gpu_ranks(const Program& program,
                                                 const std::vector<int>& neighbours);

// A line for the log if a launcher keeps this process from cores that it could use, or nothing.
std::string note_on_binding(const DeviceKeys& job);

// A rank for each pair.
std::vector<Rank> join_ranks(std::vector<std::unique_ptr<Device>> devices,
                             std::vector<std::unique_ptr<Transport>> transports);
std::vector<Device*> pointers_to(const std::vector<std::unique_ptr<Device>>& devices);

}  // namespace lockstep

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/machine.h"
#include "runtime/engine/devices.h"
#include "runtime/job/values.h"
#include "runtime/transport/launch.h"
#include "runtime/transport/processes.h"
#include "runtime/transport/thread_transport.h"

namespace lockstep {
namespace {

absl::Status check_fits_this_host(const Program& program, const std::vector<int>& ranks) {
  double bytes = 0;
  for (const int rank : ranks) {
    bytes += static_cast<double>(program.memory[program.layout.stage_of(rank)].total);
  }
  if (bytes > static_cast<double>(cpu::available_memory_bytes())) {
    return refusal(
        program.job.settings.job_name, ": this job needs up to ",
        format_bytes(peak_bytes(program.memory)), " for each of its ", ranks.size(),
        " rank(s) here, but the machine has ", format_bytes(cpu::available_memory_bytes()),
        " for this job.\n  Lower per_device_train_batch_size, max_seq_len or the data ranks, or "
        "set recompute. Under a scheduler or in a container, ask for more memory.");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Device>> make_device(const DeviceKeys& job, int threads,
                                                    bool has_own_cores) {
  const absl::StatusOr<const cpu::Primitives*> primitives = cpu::select_primitives(job.cpu_kernels);
  if (!primitives.ok()) {
    return refusal(job.settings.cite("cpu_kernels"), ": ", primitives.status().message());
  }
  try {
    return cpu::make_device({*primitives, threads, has_own_cores});
  } catch (const std::exception& error) {
    return refusal(job.settings.cite("threads"), ": could not start ", threads,
                   " threads for a rank: ", error.what(), ".\n  Lower threads or devices.");
  }
}

// A launcher may have bound this process to cores of its own, or left all to share the host's.
int cores_of_this_process() {
  const auto sharers = static_cast<int>(Processes::current().on_this_host().size());
  return std::min(cpu::available_cores(), cpu::host_cores() / sharers);
}

}  // namespace

std::string note_on_binding(const DeviceKeys& job) {
  const int bound = cpu::available_cores();
  const int host = cpu::host_cores();
  const auto sharers = static_cast<int>(Processes::current().on_this_host().size());
  // One core may show as two. A GPU's rank needs only a few, for NCCL's threads.
  const bool is_narrow = bound <= 2 || (!uses_gpu(job) && bound * sharers < host);
  if (find_launch().count == 0 || bound >= host || !is_narrow) {
    return "";
  }
  return absl::StrCat("note: the launcher has bound this process to ", bound, " of the host's ",
                      host,
                      " cores. For more, use mpirun --bind-to none, or srun --cpus-per-task.\n");
}

absl::StatusOr<std::vector<Rank>> make_cpu_ranks(const Program& program,
                                                 const std::vector<int>& neighbours) {
  RETURN_IF_ERROR(check_fits_this_host(program, neighbours));
  const Processes& processes = Processes::current();
  const int count = processes.count() > 1 ? 1 : static_cast<int>(program.layout.ranks());
  const int cores = cores_of_this_process();
  const int threads =
      std::max(program.job.threads > 0 ? static_cast<int>(program.job.threads) : cores, count);
  std::vector<std::unique_ptr<Device>> devices(count);
  for (std::unique_ptr<Device>& device : devices) {
    ASSIGN_OR_RETURN(device, make_device(program.job, threads / count, threads <= cores));
  }
  auto transports = make_thread_transports(pointers_to(devices));
  if (processes.count() > 1) {
    transports.front() = processes.make_transport(*devices.front());
  }
  return join_ranks(std::move(devices), std::move(transports));
}

}  // namespace lockstep

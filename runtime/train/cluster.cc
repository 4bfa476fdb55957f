#include "runtime/train/cluster.h"

#include <thread>

#include "absl/strings/numbers.h"

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/machine.h"
#include "runtime/job/values.h"
#include "runtime/transport/thread_transport.h"

namespace lockstep {
namespace {

constexpr int64_t kMostThreadRanks = 1024;

absl::Status check_fits_this_process(const Program& program) {
  const Job& job = program.job;
  for (const char* variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): nothing sets it.
    int processes = 1;
    if (text != nullptr && absl::SimpleAtoi(text, &processes) && processes > 1) {
      return refusal(variable, " is ", processes,
                     ", but this version runs all ranks as threads of one process.\n"
                     "  Start it without the launcher, and set devices.");
    }
  }
  const int64_t ranks = program.layout.ranks();
  if (ranks > kMostThreadRanks) {
    return refusal(job.settings.cite("devices"), " makes ", ranks,
                   " ranks, too many for one process.\n  Use at most ", kMostThreadRanks, ".");
  }
  if (program.arena_bytes > cpu::available_memory_bytes() / ranks) {
    return refusal(job.settings.job_name, ": this job needs ", format_bytes(program.arena_bytes),
                   " for each of its ", ranks, " rank(s), but the machine has ",
                   format_bytes(cpu::available_memory_bytes()),
                   " in all.\n  Lower per_device_train_batch_size, max_seq_len or the data ranks.");
  }
  return check_memory_limit(job, program.arena_bytes);
}

absl::StatusOr<std::vector<std::unique_ptr<Device>>> make_devices(const Job& job, int ranks) {
  const absl::StatusOr<const cpu::Primitives*> primitives = cpu::select_primitives(job.cpu_kernels);
  if (!primitives.ok()) {
    return refusal(job.settings.cite("cpu_kernels"), ": ", primitives.status().message());
  }
  const int cores = cpu::available_cores();
  const int threads = std::max(job.threads > 0 ? static_cast<int>(job.threads) : cores, ranks);
  std::vector<std::unique_ptr<Device>> devices(ranks);
  try {
    for (std::unique_ptr<Device>& device : devices) {
      device = cpu::make_device({*primitives, threads / ranks, threads <= cores});
    }
  } catch (const std::exception& error) {
    return refusal(job.settings.cite("threads"), ": could not start ", threads,
                   " threads: ", error.what(), ".\n  Lower threads or devices.");
  }
  return devices;
}

}  // namespace

absl::Status check_memory_limit(const Job& job, int64_t arena_bytes) {
  if (job.memory_limit.bytes > 0 && arena_bytes > job.memory_limit.bytes) {
    return refusal(job.settings.cite("memory_limit"), " is less than the ", arena_bytes, " bytes (",
                   format_bytes(arena_bytes),
                   ") that each rank needs.\n  Raise it or tensor_parallel_degree, or lower "
                   "per_device_train_batch_size or max_seq_len.");
  }
  return absl::OkStatus();
}

absl::StatusOr<Cluster> Cluster::start(const Program& program) {
  RETURN_IF_ERROR(check_fits_this_process(program));
  const auto count = static_cast<int>(program.layout.ranks());
  ASSIGN_OR_RETURN(std::vector<std::unique_ptr<Device>> devices, make_devices(program.job, count));
  std::vector<Device*> pointers(count);
  std::ranges::transform(devices, pointers.begin(), &std::unique_ptr<Device>::get);
  std::vector<std::unique_ptr<Transport>> transports = make_thread_transports(pointers);
  Cluster cluster;
  for (int index = 0; index < count; ++index) {
    cluster.ranks_.push_back({index, std::move(devices[index]), std::move(transports[index]), {}});
  }
  RETURN_IF_ERROR(cluster.on_every_rank([&](Rank& rank) -> absl::Status {
    ASSIGN_OR_RETURN(rank.engine, program.make_engine(*rank.device, *rank.transport));
    return absl::OkStatus();
  }));
  return cluster;
}

absl::Status Cluster::on_every_rank(absl::FunctionRef<absl::Status(Rank&)> work) {
  std::vector<absl::Status> statuses(ranks_.size());
  // Starting a thread or growing a vector may throw, and the other ranks must not be left waiting.
  const auto attempt = [&](Rank& rank, absl::FunctionRef<absl::Status()> action) {
    absl::Status& status = statuses[rank.index];
    try {
      status = action();
    } catch (const std::exception& error) {
      status =
          failure("rank ", rank.index, " of ", size(), ": ", error.what(),
                  ".\n  If the process is short of memory or threads, lower devices or threads.");
    }
    if (!status.ok()) {
      rank.transport->abort(status);
    }
  };
  std::vector<std::jthread> threads;
  attempt(ranks_.front(), [&] {
    for (Rank& rank : std::span(ranks_).subspan(1)) {
      threads.emplace_back([&attempt, &work, &rank] { attempt(rank, [&] { return work(rank); }); });
    }
    return work(ranks_.front());
  });
  threads.clear();
  absl::Status first;
  for (const absl::Status& status : statuses) {
    first.Update(status);
  }
  return first;
}

}  // namespace lockstep

#include "runtime/train/cluster.h"

#include <numeric>
#include <thread>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/machine.h"
#include "runtime/job/values.h"
#include "runtime/transport/processes.h"
#include "runtime/transport/thread_transport.h"

namespace lockstep {
namespace {

constexpr int64_t kMostThreadRanks = 1024;

absl::StatusOr<std::vector<int>> ranks_on_this_host(const Program& program) {
  const Processes& processes = Processes::current();
  const int64_t ranks = program.layout.ranks();
  if (processes.count() > 1 && processes.count() != ranks) {
    return refusal(program.job.settings.cite("devices"), ": the job has ", ranks,
                   " rank(s), but the launcher started ", processes.count(),
                   " processes.\n  Start ", ranks, ", or compile the job with devices ",
                   processes.count(), ".");
  }
  if (processes.count() > 1) {
    return processes.on_this_host();
  }
  if (ranks > kMostThreadRanks) {
    return refusal(program.job.settings.cite("devices"), " makes ", ranks,
                   " ranks, too many for one process.\n  Use at most ", kMostThreadRanks,
                   ", or start it with mpirun.");
  }
  std::vector<int> all(ranks);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

absl::Status check_fits_this_host(const Program& program, const std::vector<int>& ranks) {
  RETURN_IF_ERROR(check_memory_limit(program.job, program.memory));
  double bytes = 0;
  for (const int rank : ranks) {
    bytes += static_cast<double>(program.memory[program.layout.stage_of(rank)].total);
  }
  if (bytes > static_cast<double>(cpu::available_memory_bytes())) {
    return refusal(program.job.settings.job_name, ": this job needs up to ",
                   format_bytes(peak_bytes(program.memory)), " for each of its ", ranks.size(),
                   " rank(s) here, but the machine has ",
                   format_bytes(cpu::available_memory_bytes()),
                   " in all.\n  Lower per_device_train_batch_size, max_seq_len or the data ranks, "
                   "or set recompute.");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Device>> make_device(const Job& job, int threads,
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

absl::StatusOr<std::vector<Rank>> make_ranks(const Program& program) {
  const Processes& processes = Processes::current();
  const int count = processes.count() > 1 ? 1 : static_cast<int>(program.layout.ranks());
  const int cores = cores_of_this_process();
  const int threads =
      std::max(program.job.threads > 0 ? static_cast<int>(program.job.threads) : cores, count);
  std::vector<Rank> ranks(count);
  std::vector<Device*> devices;
  for (Rank& rank : ranks) {
    ASSIGN_OR_RETURN(rank.device, make_device(program.job, threads / count, threads <= cores));
    devices.push_back(rank.device.get());
  }
  std::vector<std::unique_ptr<Transport>> transports = make_thread_transports(devices);
  if (processes.count() > 1) {
    transports.front() = processes.make_transport(*devices.front());
  }
  for (int index = 0; index < count; ++index) {
    ranks[index].index = transports[index]->rank();
    ranks[index].transport = std::move(transports[index]);
  }
  return ranks;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Device>> make_idle_device(const Job& job) {
  // The instruction set is chosen where the plan runs, and all have the same kernels.
  Job anywhere = job;
  anywhere.cpu_kernels = "auto";
  return make_device(anywhere, 1, false);
}

absl::StatusOr<Cluster> Cluster::start(const Program& program) {
  ASSIGN_OR_RETURN(const std::vector<int> neighbours, ranks_on_this_host(program));
  RETURN_IF_ERROR(check_fits_this_host(program, neighbours));
  Cluster cluster;
  ASSIGN_OR_RETURN(cluster.ranks_, make_ranks(program));
  RETURN_IF_ERROR(cluster.on_every_rank([&](Rank& rank) -> absl::Status {
    ASSIGN_OR_RETURN(rank.engine, program.make_engine(*rank.device, *rank.transport));
    return absl::OkStatus();
  }));
  return cluster;
}

// After an error, one rank's streams may still be reading another's arena.
Cluster::~Cluster() {
  for (Rank& rank : ranks_) {
    rank.engine.reset();
  }
}

absl::Status Cluster::on_every_rank(Work work) {
  return Processes::current().agree(run(work, false));
}

absl::Status Cluster::in_concert(Work work) { return run(work, true); }

absl::Status Cluster::run(Work work, bool aborts_on_error) {
  std::vector<absl::Status> statuses(ranks_.size());
  // Starting a thread or growing a vector may throw, and the other ranks must not be left waiting.
  const auto attempt = [&](Rank& rank, absl::FunctionRef<absl::Status()> action) {
    absl::Status& status = statuses[&rank - ranks_.data()];
    try {
      status = action();
    } catch (const std::exception& error) {
      status =
          failure("rank ", rank.index, ": ", error.what(),
                  ".\n  If the process is short of memory or threads, lower devices or threads.");
    }
    if (!status.ok() && aborts_on_error) {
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

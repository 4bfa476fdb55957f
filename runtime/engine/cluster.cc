#include "runtime/engine/cluster.h"

#include <numeric>
#include <thread>

#include "absl/strings/str_join.h"

#include "runtime/transport/exceptions.h"
#include "runtime/transport/processes.h"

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

}  // namespace

absl::StatusOr<Cluster> Cluster::start(const Program& program) {
  ASSIGN_OR_RETURN(const std::vector<int> neighbours, ranks_on_this_host(program));
  RETURN_IF_ERROR(check_memory_limit(program.job, program.memory));
  Cluster cluster;
  ASSIGN_OR_RETURN(cluster.ranks_, uses_gpu(program.job) ? make_gpu_ranks(program, neighbours)
                                                         : make_cpu_ranks(program, neighbours));
  RETURN_IF_ERROR(cluster.on_every_rank([&](Rank& rank) -> absl::Status {
    rank.profiler = program.job.profile ? std::make_unique<Profiler>(*rank.device) : nullptr;
    ASSIGN_OR_RETURN(rank.engine, program.make_engine(rank.profiler ? *rank.profiler : *rank.device,
                                                      *rank.transport));
    return absl::OkStatus();
  }));
  RETURN_IF_ERROR(cluster.connect());
  return cluster;
}

absl::Status Cluster::connect() {
  std::string own;
  for (const Rank& rank : ranks_) {
    ASSIGN_OR_RETURN(const std::string introduction, rank.transport->introduce());
    own += introduction;
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> shared, Processes::current().share(own));
  const std::string all = absl::StrJoin(shared, "");
  return in_concert([&](Rank& rank) { return rank.transport->connect(all); });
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
    status = catching(action);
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
  // Once a transport has given up, what the ranks computed or reported means nothing.
  absl::Status first = ranks_.front().transport->status();
  for (const absl::Status& status : statuses) {
    first.Update(status);
  }
  return first;
}

}  // namespace lockstep

// The ranks of a run, as threads of this process.
#pragma once

#include "absl/functional/function_ref.h"

#include "runtime/train/engine.h"

namespace lockstep {

struct Rank {
  int index = 0;
  std::unique_ptr<Device> device;
  std::unique_ptr<Transport> transport;
  std::unique_ptr<Engine> engine;
};

class Cluster {
 public:
  // Refuses a program that needs more memory than the job or the machine allows.
  static absl::StatusOr<Cluster> start(const Program& program);

  const Rank& first() const { return ranks_.front(); }
  int size() const { return static_cast<int>(ranks_.size()); }

  // Runs `work` for all ranks at once. If one fails, the others' transfers fail with its error.
  absl::Status on_every_rank(absl::FunctionRef<absl::Status(Rank&)> work);

 private:
  std::vector<Rank> ranks_;
};

// Refuses an arena that is larger than the job's memory_limit.
absl::Status check_memory_limit(const Job& job, int64_t arena_bytes);

}  // namespace lockstep

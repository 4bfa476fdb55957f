// This process's ranks of a run: all of them as threads, or one under a launcher.
#pragma once

#include "absl/functional/function_ref.h"

#include "runtime/engine/devices.h"

namespace lockstep {

class Cluster {
 public:
  using Work = absl::FunctionRef<absl::Status(Rank&)>;

  // Refuses a program that needs more memory than the job or the machine allows.
  static absl::StatusOr<Cluster> start(const Program& program);

  Cluster(Cluster&&) = default;
  ~Cluster();

  const Rank& first() const { return ranks_.front(); }
  std::span<const Rank> ranks() const { return ranks_; }

  // Runs work that exchanges nothing on all ranks at once. Every process gets the first error.
  absl::Status on_every_rank(Work work);
  // The same for work that communicates. If one rank fails, the others' transfers fail with it.
  absl::Status in_concert(Work work);

 private:
  Cluster() = default;

  absl::Status connect();
  absl::Status run(Work work, bool aborts_on_error);

  std::vector<Rank> ranks_;
};

}  // namespace lockstep

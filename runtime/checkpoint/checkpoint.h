// Writes and loads checkpoints. Each rank writes its own shards into files that all share, so their
// bytes do not depend on the layout. docs/formats.md describes them.
#pragma once

#include <ostream>

#include "runtime/checkpoint/run_state.h"
#include "runtime/engine/cluster.h"

namespace lockstep {

// If it fails, nothing of it stays.
absl::Status save_checkpoint(const Program& program, Cluster& cluster, RunState state,
                             const std::filesystem::path& checkpoint);

struct LoadedCheckpoint {
  std::filesystem::path path;
  RunState state;
};

// Loads the first of `candidates` that is whole, and warns of those before it. Refuses one that
// differs from `expected` in its identity or batch size, and a list in which none is whole.
absl::StatusOr<LoadedCheckpoint> load_checkpoint(
    const Program& program, Cluster& cluster, const std::vector<std::filesystem::path>& candidates,
    const RunState& expected, std::ostream& log);

}  // namespace lockstep

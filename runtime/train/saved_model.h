#pragma once

#include "runtime/train/cluster.h"

namespace lockstep {

// Writes the parameters as one safetensors file, in the job's precision. Under a launcher the first
// process writes what the others send it, so the hosts need not share a file system.
absl::Status save_weights(const Program& program, Cluster& cluster,
                          const std::filesystem::path& file);

}  // namespace lockstep

#pragma once

#include "runtime/engine/cluster.h"

namespace lockstep {

// config.json, for weights of the type `precision`.
std::string model_config_text(Json config, ElementType precision);

// Writes the parameters as one safetensors file, in the job's precision. Under a launcher the first
// process writes what the others send it, so the hosts need not share a file system.
absl::Status save_weights(const Program& program, Cluster& cluster,
                          const std::filesystem::path& file);

}  // namespace lockstep

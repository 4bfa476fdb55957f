// What a run saves for other tools: the model, or else the adapter that it trained.
#pragma once

#include "runtime/engine/cluster.h"
#include "runtime/weights/stored_tensors.h"

namespace lockstep {

StoredTensors saved_tensors(const Program& program);
const char* saved_weights_file(const Program& program);

// config.json, for weights of the type `precision`.
std::string model_config_text(Json config, ElementType precision);
// That, or adapter_config.json.
absl::Status write_saved_config(const Program& program, const std::filesystem::path& folder,
                                ElementType precision);

// Writes one safetensors file, in the job's precision unless it is an adapter. Under a launcher the
// first process writes what the others send it, so the hosts need not share a file system.
absl::Status save_weights(const Program& program, Cluster& cluster,
                          const std::filesystem::path& folder);

}  // namespace lockstep

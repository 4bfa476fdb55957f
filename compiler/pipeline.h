#pragma once

#include "frontend/graph.h"

namespace lockstep {

// Turns a one-device forward pass into the whole step of a rank of each stage, with its buffers
// assigned. The passes' remarks are appended to `remarks`.
absl::Status run_pipeline(Graph& graph, const Job& job, const Layout& layout,
                          const std::filesystem::path& dump_folder,
                          std::vector<std::string>& remarks);

}  // namespace lockstep

#pragma once

#include "compiler/build_plan.h"
#include "frontend/graph.h"

namespace lockstep {

// Turns a one-device forward pass into the whole step of a rank of each stage, with its buffers
// assigned. The passes' remarks are appended to `remarks`.
absl::Status run_pipeline(Graph& graph,
                          const KeyGroups<OptimizerKeys, NumericsKeys, RowKeys, LayoutKeys>& job,
                          const Layout& layout, bool chooses_shardings, const BuildOptions& options,
                          std::vector<std::string>& remarks);

}  // namespace lockstep

#pragma once

#include "frontend/parallelize.h"

namespace lockstep {

// Marks where the layout's chunks begin. Refuses a config that cannot give that many.
absl::Status set_split_points(Module& model, const PipelineConfig& config, const Layout& layout);

}  // namespace lockstep

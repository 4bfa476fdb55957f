#pragma once

#include "frontend/parallelize.h"

namespace lockstep {

// Marks where the layout's chunks begin. Refuses a config that cannot give that many.
absl::Status set_split_points(Module& model, const PipelineConfig& config, const Layout& layout);

// The distinct annotations that the points stand for.
absl::StatusOr<std::vector<bool*>> find_split_marks(Module& model,
                                                    const PipelineConfig::Points& points);

}  // namespace lockstep

#pragma once

#include "frontend/graph.h"
#include "runtime/plan/plan.pb.h"

namespace lockstep {

// The globals and instructions of a graph that has been through the pipeline.
plan::Plan export_plan(Graph& graph);

}  // namespace lockstep

#pragma once

#include "frontend/graph.h"
#include "runtime/abi/plan.pb.h"

namespace lockstep {

// The names and shapes of the parameters, from a graph that is still that of one device.
void export_weights(Graph& graph, plan::Plan& plan);

// The globals, functions and schedules of a graph that has been through the pipeline.
void export_stages(Graph& graph, plan::Plan& plan);

}  // namespace lockstep

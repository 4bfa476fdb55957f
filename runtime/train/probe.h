// Holds an imported model against PyTorch before it trains.
#pragma once

#include <ostream>

#include "runtime/engine/cluster.h"

namespace lockstep {

// Gives the ranks, with their starting weights, the row of the program's probe. Refuses the job if
// they find other log-probabilities than PyTorch did.
absl::Status check_probe(const Program& program, Cluster& cluster, std::ostream& log);

}  // namespace lockstep

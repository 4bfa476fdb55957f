// The verifier's proofs. Each relies on those before it, and refuses with the fault alone.
#pragma once

#include "runtime/device/device.h"
#include "runtime/plan/verifier/site.h"

namespace lockstep::verifier {

absl::Status check_layout(const plan::Plan& plan);
absl::Status check_structure(const plan::Plan& plan, const KernelSet& device);
absl::Status check_partners(const plan::Plan& plan);

struct StageTimes {
  double span = 0;  // From the start of the stage's first work to the end of its last.
  double busy = 0;
};

// Plays a step in which each function takes cost(function) and transfers take no time, and refuses
// a deadlock.
absl::StatusOr<std::vector<StageTimes>> simulate(
    const plan::Plan& plan, absl::FunctionRef<double(const plan::Function&)> cost);

absl::Status check_memory(const plan::Plan& plan, int stage);

}  // namespace lockstep::verifier

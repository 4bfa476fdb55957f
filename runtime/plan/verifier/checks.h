// The verifier's proofs. Each relies on those before it, and refuses with the fault alone.
#pragma once

#include "runtime/abi/batch_inputs.h"
#include "runtime/device/device.h"
#include "runtime/plan/verifier/signatures.h"

namespace lockstep::verifier {

absl::Status check_layout(const plan::Plan& plan);
absl::Status check_fields(const plan::Plan& plan);
absl::Status check_structure(const plan::Plan& plan, const KernelSet& device, Target target);
absl::Status check_inputs(const plan::Plan& plan, int stage, const BatchShape& batch);
absl::Status check_stacks(const plan::Plan& plan);
absl::Status check_partners(const plan::Plan& plan);

// `count` runs of a function, back to back.
struct Span {
  const plan::Function* function = nullptr;
  int64_t micro_batch = 0;
  int64_t count = 1;
  double start = 0;
  double end = 0;
};

struct StageTimes {
  std::vector<Span> spans;  // Of the functions that take time.
  double end = 0;
};

// Plays a step in which each function takes cost(function), and refuses a deadlock. Transfers take
// no time, unless `site_cost` is given: it then prices, instruction by instruction, each function
// that meets another stage.
absl::StatusOr<std::vector<StageTimes>> simulate(
    const plan::Plan& plan, absl::FunctionRef<double(const plan::Function&)> cost,
    const std::function<double(const Site&)>& site_cost = nullptr);

absl::Status check_memory(const plan::Plan& plan, int stage);

}  // namespace lockstep::verifier

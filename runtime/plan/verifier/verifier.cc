#include "runtime/plan/verifier/verifier.h"

#include "runtime/plan/verifier/checks.h"

namespace lockstep {
namespace {

absl::Status find_fault(const plan::Plan& plan, const KernelSet& device) {
  RETURN_IF_ERROR(verifier::check_layout(plan));
  RETURN_IF_ERROR(verifier::check_structure(plan, device));
  RETURN_IF_ERROR(verifier::check_partners(plan));
  RETURN_IF_ERROR(
      verifier::simulate(plan, [](const plan::Function& /*function*/) { return 0.0; }).status());
  for (int stage = 0; stage < plan.stages_size(); ++stage) {
    RETURN_IF_ERROR(verifier::check_memory(plan, stage));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status verify_plan(const plan::Plan& plan, const KernelSet& device) {
  const absl::Status fault = find_fault(plan, device);
  return fault.ok() ? fault
                    : refusal("the plan is unsound: ", fault.message(),
                              ".\n  Compile the job again with this version of Lockstep.");
}

}  // namespace lockstep

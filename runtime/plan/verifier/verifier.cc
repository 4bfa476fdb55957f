#include "runtime/plan/verifier/verifier.h"

#include <set>

#include "common/step_names.h"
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

// A plan whose step is the evaluation.
plan::Plan evaluation_of(plan::Plan plan) {
  for (plan::Stage& stage : *plan.mutable_stages()) {
    stage.mutable_schedule()->Swap(stage.mutable_evaluation());
    std::set<int> used;
    std::ranges::transform(stage.schedule(), std::inserter(used, used.end()),
                           &plan::Task::function);
    for (int index = 0; index < stage.functions_size(); ++index) {
      plan::Function& function = *stage.mutable_functions(index);
      if (!used.contains(index)) {
        function.clear_instructions();
      } else if (function.name() == step_names::kEvaluate) {
        function.set_name("the evaluation");
      }
    }
  }
  return plan;
}

}  // namespace

absl::Status verify_plan(const plan::Plan& plan, const KernelSet& device) {
  absl::Status fault = find_fault(plan, device);
  if (fault.ok() && std::ranges::any_of(plan.stages(), &plan::Stage::evaluation_size)) {
    fault = find_fault(evaluation_of(plan), device);
  }
  return fault.ok() ? fault
                    : refusal("the plan is unsound: ", fault.message(),
                              ".\n  Compile the job again with this version of Lockstep.");
}

}  // namespace lockstep

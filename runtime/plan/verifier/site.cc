#include "runtime/plan/verifier/site.h"

namespace lockstep::verifier {

std::string Site::describe() const {
  const std::string& location = instruction().location();
  return absl::StrCat(describe_ranks(*plan, stage), ", instruction ", index, " of ",
                      function->name(), " (", instruction().op(), location.empty() ? "" : " in ",
                      location, ")",
                      micro_batch < 0 ? "" : absl::StrCat(" for micro-batch ", micro_batch));
}

std::string describe_ranks(const plan::Plan& plan, int64_t stage) {
  const int64_t count = layout_of(plan).ranks_per_stage();
  return count == 1 ? absl::StrCat("rank ", stage)
                    : absl::StrCat("ranks ", stage * count, "-", (stage + 1) * count - 1);
}

absl::Status for_each_call(const plan::Plan& plan, int stage, int64_t most_repeats,
                           absl::FunctionRef<absl::Status(const Call&)> visit) {
  const plan::Stage& own = plan.stages(stage);
  for (const plan::Task& task : own.schedule()) {
    for (int64_t repeat = 0; repeat < std::min(task.count(), most_repeats); ++repeat) {
      RETURN_IF_ERROR(visit(
          {&plan, stage, &own.functions(task.function()), &task, task.micro_batch() + repeat}));
    }
  }
  return visit({&plan, stage, update_of(own)});
}

}  // namespace lockstep::verifier

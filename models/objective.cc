#include "models/objective.h"

#include <deque>

#include "absl/strings/str_join.h"

#include "models/objectives/dpo.h"
#include "models/objectives/grpo.h"
#include "models/objectives/next_token.h"

namespace lockstep {
namespace {

std::deque<Objective>& registry() {
  static std::deque<Objective> objectives = {
      {built_in_task(RowForm::kPairs), add_dpo_loss},
      {built_in_task(RowForm::kSequences), add_next_token_loss},
      {built_in_task(RowForm::kWindows), add_next_token_loss},
      {built_in_task(RowForm::kGroups), add_grpo_loss}};
  return objectives;
}

}  // namespace

absl::Status register_objective(Objective objective) {
  if (!objective.add_loss) {
    return refusal("the objective ", objective.task.name, " has no loss.\n  Set its add_loss.");
  }
  RETURN_IF_ERROR(register_task(objective.task));
  registry().push_back(std::move(objective));
  return absl::OkStatus();
}

absl::StatusOr<const Objective*> find_objective(const LossKeys& job) {
  std::vector<std::string> names;
  for (const Objective& objective : registry()) {
    if (objective.task.name == job.task) {
      return &objective;
    }
    names.push_back(objective.task.name);
  }
  return refusal(job.settings.cite("task"), " is not an objective that this program has.\n",
                 "  Use one of: ", absl::StrJoin(names, ", "), ".");
}

}  // namespace lockstep

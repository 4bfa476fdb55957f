#include "runtime/plan/plan_task.h"

#include <algorithm>

namespace lockstep {
namespace {

using StoredForm = std::pair<RowForm, plan::OwnTask::RowForm>;

constexpr StoredForm kForms[] = {{RowForm::kSequences, plan::OwnTask::SEQUENCES},
                                 {RowForm::kPairs, plan::OwnTask::PAIRS},
                                 {RowForm::kWindows, plan::OwnTask::WINDOWS},
                                 {RowForm::kGroups, plan::OwnTask::GROUPS}};

}  // namespace

void store_task(const TaskTraits& task, plan::Plan& plan) {
  if (is_built_in_task(task.name)) {
    return;
  }
  plan::OwnTask& stored = *plan.mutable_own_task();
  stored.set_name(task.name);
  stored.set_row_form(std::ranges::find(kForms, task.row_form, &StoredForm::first)->second);
  stored.mutable_metrics()->Assign(task.metrics.begin(), task.metrics.end());
  stored.set_has_reference(task.has_reference);
  stored.set_has_perplexity(task.has_perplexity);
  stored.set_disables_dropout(task.disables_dropout);
  stored.set_zero_padding(task.zero_padding);
  stored.set_continue_training(task.continue_training);
  stored.set_min_learning_rate(task.min_learning_rate);
}

absl::Status adopt_task(const plan::Plan& plan) {
  if (!plan.has_own_task()) {
    return absl::OkStatus();
  }
  const plan::OwnTask& stored = plan.own_task();
  const StoredForm* form = std::ranges::find(kForms, stored.row_form(), &StoredForm::second);
  if (form == std::end(kForms)) {
    return refusal("the plan's task ", stored.name(), " has rows of a form that this version ",
                   "lacks.\n  Run it with the Lockstep that compiled it.");
  }
  const TaskTraits task = {.name = stored.name(),
                           .row_form = form->first,
                           .metrics = {stored.metrics().begin(), stored.metrics().end()},
                           .has_reference = stored.has_reference(),
                           .has_perplexity = stored.has_perplexity(),
                           .disables_dropout = stored.disables_dropout(),
                           .zero_padding = stored.zero_padding(),
                           .continue_training = stored.continue_training(),
                           .min_learning_rate = stored.min_learning_rate()};
  const TaskTraits* known = find_task(task.name);
  if (known != nullptr && *known != task) {
    return refusal("the plan's task ", task.name, " differs from this program's of that name.\n",
                   "  Compile the job again.");
  }
  return known != nullptr ? absl::OkStatus() : register_task(task);
}

}  // namespace lockstep

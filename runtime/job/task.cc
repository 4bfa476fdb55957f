#include "runtime/job/task.h"

#include <algorithm>
#include <deque>
#include <set>

#include "absl/strings/ascii.h"

#include "common/step_names.h"

namespace lockstep {
namespace {

// A deque, so that a registration leaves references to the earlier tasks valid.
std::deque<TaskTraits>& registry() {
  static std::deque<TaskTraits> tasks = {
      {.name = "dpo",
       .row_form = RowForm::kPairs,
       .metrics = {"rewards/chosen", "rewards/rejected", "rewards/margins", "rewards/accuracies",
                   "logps/chosen", "logps/rejected"},
       .has_reference = true,
       .disables_dropout = true,
       .zero_padding = true},
      {.name = "sft", .metrics = {step_names::kAccuracy}, .has_perplexity = true},
      {.name = "pretrain",
       .row_form = RowForm::kWindows,
       .metrics = {step_names::kAccuracy},
       .has_perplexity = true,
       .continue_training = false,
       .min_learning_rate = 1e-5},
      {.name = "grpo",
       .row_form = RowForm::kGroups,
       .metrics = {step_names::kDivergence, step_names::kClipRatio},
       .has_reference = true,
       .disables_dropout = true}};
  return tasks;
}

// A metric shares a line of metrics.jsonl, and the step's outputs, with these.
absl::Status check_metrics(const TaskTraits& task) {
  std::set<std::string> taken = {"",
                                 "step",
                                 "tokens",
                                 "step_seconds",
                                 "ppl",
                                 step_names::kLoss,
                                 step_names::kGradientNorm,
                                 step_names::kLearningRate,
                                 step_names::kLossScale,
                                 step_names::kFaults,
                                 step_names::kRecorded};
  if (task.row_form == RowForm::kGroups) {
    taken.insert({step_names::kReward, step_names::kReplyLength, step_names::kSamplerGap});
  }
  for (const std::string& metric : task.metrics) {
    if (!taken.insert(metric).second) {
      return refusal("the task ", task.name, " cannot have the metric \"", metric,
                     "\", as that name is taken.\n  Rename the metric, or leave it out.");
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status register_task(TaskTraits task) {
  const auto is_plain = [](char letter) { return absl::ascii_isalnum(letter) || letter == '_'; };
  if (task.name.empty() || !std::ranges::all_of(task.name, is_plain)) {
    return refusal("a task cannot be called \"", task.name,
                   "\".\n  Use letters, digits and underscores.");
  }
  if (find_task(task.name) != nullptr) {
    return refusal("the task ", task.name, " is registered already.\n  Choose another name.");
  }
  if (task.has_reference && task.row_form != RowForm::kPairs && task.row_form != RowForm::kGroups) {
    return refusal("the task ", task.name,
                   " has a reference model, which only rows of pairs or groups go through.\n"
                   "  Use RowForm::kPairs, or leave has_reference off.");
  }
  RETURN_IF_ERROR(check_metrics(task));
  registry().push_back(std::move(task));
  return absl::OkStatus();
}

const TaskTraits* find_task(const std::string& name) {
  const auto found = std::ranges::find(registry(), name, &TaskTraits::name);
  return found == registry().end() ? nullptr : &*found;
}

const TaskTraits& task_named(const std::string& name) {
  static const TaskTraits unnamed;
  const TaskTraits* task = find_task(name);
  return task != nullptr ? *task : unnamed;
}

std::vector<std::string> task_names() {
  std::vector<std::string> names;
  std::ranges::transform(registry(), std::back_inserter(names), &TaskTraits::name);
  return names;
}

const TaskTraits& built_in_task(RowForm form) {
  return *std::ranges::find(registry(), form, &TaskTraits::row_form);
}

bool is_built_in_task(const std::string& name) {
  return built_in_task(task_named(name).row_form).name == name;
}

}  // namespace lockstep

#include "runtime/sources/job_task.h"

#include <algorithm>

#include "runtime/data/instruction_text.h"
#include "runtime/data/preference_text.h"
#include "runtime/io/file.h"
#include "runtime/sources/job_rows.h"

namespace lockstep {
namespace {

bool has_keys_of_dpo(const GivenKeys& job) {
  const auto keys = {"beta",           "loss_type",       "simpo_gamma",    "dpop_lambda",
                     "reference_free", "pref_loss_ratio", "sft_loss_ratio", "label_smoothing"};
  return std::ranges::any_of(keys, [&](const char* key) { return job.settings.has(key); });
}

std::optional<Record> read_first_row(Job job) {
  job.val_size = 0;  // To hold rows out, all would have to be counted.
  const DataPart other = job.do_eval ? DataPart::kEvaluation : DataPart::kTest;
  const absl::StatusOr<RowSource> source = find_rows(job, job.do_train ? DataPart::kTrain : other);
  std::optional<Record> first;
  // A pipe can be read only once.
  if (source.ok() && std::ranges::all_of(source->files, is_file)) {
    const auto keep = [&](const Record& record) {
      first = record;
      return absl::OkStatus();
    };
    for_each_row(*source, keep, 1).IgnoreError();
  }
  return first;
}

}  // namespace

absl::StatusOr<Job> with_task_of_rows(Job job, std::ostream& log) {
  if (job.settings.has("task") || job.row_form() == RowForm::kWindows ||
      job.row_form() == RowForm::kGroups ||
      (job.row_form() == RowForm::kPairs && has_keys_of_dpo(job))) {
    return job;
  }
  const std::optional<Record> row = read_first_row(job);
  if (!row) {
    return job;
  }
  const bool fits_dpo = fits_preference(*row);
  const bool fits_sft = fits_instruction(*row, {.text_field = job.dataset_text_field});
  if (fits_dpo && fits_sft && !job.dataset_name.empty()) {
    log << "note: the rows fit both dpo and sft. task is not given, so it is " << job.task << ".\n";
  }
  const TaskTraits& task = built_in_task(fits_dpo ? RowForm::kPairs : RowForm::kSequences);
  if (fits_dpo == fits_sft || task.row_form == job.row_form()) {
    return job;
  }
  log << "note: task is not given, and the rows fit " << task.name << ".\n";
  return changed_job(job, {{"task", task.name}});
}

}  // namespace lockstep

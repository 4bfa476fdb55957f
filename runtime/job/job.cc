#include "runtime/job/job.h"

#include <cstring>

#include "absl/strings/str_join.h"

#include "common/step_names.h"
#include "runtime/job/generation_keys.h"
#include "runtime/job/key_table.h"
#include "runtime/job/keys.h"
#include "runtime/job/lora_keys.h"
#include "runtime/job/rate_curve.h"
#include "runtime/job/reading.h"
#include "runtime/job/remarks.h"
#include "runtime/job/values.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// As far as the keys show. The rows may still fit only another.
RowForm likely_row_form(const KeyGroups<DataKeys, TextKeys, LossKeys, RunKeys>& job) {
  const auto has_any = [&](std::initializer_list<const char*> keys) {
    return std::ranges::any_of(keys, [&](const char* key) { return job.settings.has(key); });
  };
  if (has_any({"reward_funcs"})) {
    return RowForm::kGroups;
  }
  if (!job.train_dataset_path.empty()) {
    return RowForm::kPairs;
  }
  if (!job.dataset_name.empty() || !job.dataset.empty()) {
    const bool shows_sft =
        has_any({"assistant_only_loss", "completion_only_loss", "dataset_text_field"}) ||
        job.train_on_prompt || job.mask_history || job.metric_for_best_model.ends_with("accuracy");
    const bool shows_dpo = has_any({"beta"}) || (has_any({"loss_type"}) && !job.has_own_loss());
    return shows_sft && !shows_dpo ? RowForm::kSequences : RowForm::kPairs;
  }
  if (!job.input_dir.empty()) {
    return RowForm::kWindows;
  }
  return job.dataset_name_or_path.empty() ? RowForm::kPairs : RowForm::kSequences;
}

// The defaults that depend on the task, and on its loss.
void apply_task(Job& job) {
  const Settings& settings = job.settings;
  if (job.task.empty()) {
    job.task = built_in_task(likely_row_form(job)).name;
  }
  const TaskTraits& task = task_named(job.task);
  if (!settings.has("continue_training")) {
    job.continue_training = task.continue_training;
  }
  if (!settings.has("min_learning_rate")) {
    job.min_learning_rate = task.min_learning_rate;
  }
  if (!settings.has("zero_padding")) {
    job.zero_padding = task.zero_padding || job.greedy_zero_padding;
  }
  // LLaMA-Factory's ORPO weighs the odds ratio by beta, and adds pref_ftx to its own SFT loss.
  if (job.loss_type == "orpo" && settings.by_key.at("loss_type").spelling == "pref_loss") {
    job.loss_type = "or";
    job.pref_loss_ratio *= job.beta;
    job.sft_loss_ratio += 1;
  } else if (job.loss_type == "orpo") {
    job.loss_type = "or";
    job.sft_loss_ratio = settings.has("sft_loss_ratio") ? job.sft_loss_ratio : 1;
  }
  job.reference_free |= !task.has_reference || job.loss_type == "simpo" || job.loss_type == "or";
}

// A strategy turns evaluation on, as in PaddleNLP, unless do_eval itself says no.
void apply_evaluation(Job& job) {
  const Settings& settings = job.settings;
  if (!settings.has("do_eval")) {
    job.do_eval = job.evaluation_strategy == "steps" || job.evaluation_strategy == "epoch";
  }
  if (job.evaluation_strategy == "steps" && job.eval_steps == 0) {
    job.eval_steps = job.logging_steps;
  }
  if (job.evaluation_strategy.empty()) {
    job.evaluation_strategy = job.eval_steps > 0 ? "steps" : "no";
  }
  job.load_best_model_at_end &= job.do_eval || !settings.has("do_eval");
  if (job.metric_for_best_model.starts_with("eval_")) {
    job.metric_for_best_model.erase(0, std::strlen("eval_"));
  }
  if (job.metric_for_best_model == "mean_token_accuracy") {
    job.metric_for_best_model = step_names::kAccuracy;
  }
  // TRL's scripts train whatever do_train says, and its default there is false.
  job.do_train |= !job.do_eval && !job.do_predict && dialect_of(settings) == Dialect::kTrl;
  if (!settings.has("greater_is_better")) {
    job.greater_is_better =
        job.metric_for_best_model != "loss" && job.metric_for_best_model != "ppl";
  }
}

absl::Status check_evaluation(const KeyGroups<RunKeys, LossKeys>& job) {
  const Settings& settings = job.settings;
  std::vector<std::string> metrics = metric_names(job);
  if (job.has_perplexity()) {
    metrics.emplace_back("ppl");
  }
  if (job.do_eval && std::ranges::count(metrics, job.metric_for_best_model) == 0) {
    return refusal(settings.cite("metric_for_best_model"), " is not a metric of ", job.task,
                   ".\n  Use one of: ", absl::StrJoin(metrics, ", "), ".");
  }
  if (job.load_best_model_at_end && !job.do_eval) {
    return refusal(settings.cite("load_best_model_at_end"),
                   " needs evaluations to choose by.\n  Set do_eval, or set it to false.");
  }
  if (!job.do_train && !job.do_eval && !job.do_predict) {
    return refusal(settings.cite("do_train"),
                   " leaves nothing to do.\n  Set it, do_eval or do_predict to true.");
  }
  return absl::OkStatus();
}

absl::Status check_task(const KeyGroups<LossKeys, ModelKeys>& job) {
  const Settings& settings = job.settings;
  if (settings.has("loss_type") && settings.by_key.at("loss_type").value == "orpo" &&
      settings.by_key.at("loss_type").spelling != "pref_loss" && job.sft_loss_ratio != 1) {
    return refusal(settings.cite("sft_loss_ratio"), " contradicts loss_type orpo, which means 1.\n",
                   "  Remove the key, or set loss_type to \"or\".");
  }
  if (task_named(job.task).row_form != RowForm::kPairs && job.label_smoothing != 0) {
    return refusal(settings.cite("label_smoothing"), " is for DPO, and this job is ", job.task,
                   ".\n  Remove the key, or set task to dpo.");
  }
  if (job.model_name_or_path.empty()) {
    return refusal(settings.cite("model_name_or_path"),
                   " is missing.\n  Set it to a Hugging Face folder or hub name.");
  }
  return absl::OkStatus();
}

// Keys whose meaning depends on another key, so that the table cannot judge them alone.
absl::Status check_combinations(const KeyGroups<NumericsKeys, LayoutKeys, RowKeys>& job) {
  const Settings& settings = job.settings;
  if (job.bf16 && job.fp16) {
    return refusal(settings.cite("fp16"), " and ", settings.cite("bf16"),
                   " ask for two precisions.\n  Set one of them to false.");
  }
  if (job.recompute && job.recompute_granularity == "auto" && !job.no_recompute_layers.empty()) {
    return refusal(
        settings.cite("no_recompute_layers"),
        " is what recompute_granularity auto chooses.\n  Remove the key, or name a granularity.");
  }
  if (job.greedy_zero_padding && !job.zero_padding) {
    return refusal(settings.cite("greedy_zero_padding"),
                   " is a way of packing, but zero_padding is false.\n"
                   "  Set both to true, or both to false.");
  }
  return absl::OkStatus();
}

Job apply_keys(Settings settings, Faults& faults) {
  std::erase_if(settings.by_key, [](const auto& entry) { return entry.second.value.is_null(); });
  Job job;
  job.settings = std::move(settings);
  // A member goes into its object once that has been read.
  for (const bool takes_members : {false, true}) {
    for (const auto& [key, setting] : job.settings.by_key) {
      if ((std::ranges::count(member_keys(), key, &MemberKey::name) != 0) == takes_members) {
        faults.add(apply_key(key, job));
      }
    }
  }
  return job;
}

}  // namespace

absl::StatusOr<Job> make_job(Settings settings) {
  Faults faults;
  Job job = apply_keys(std::move(settings), faults);
  RETURN_IF_ERROR(faults.status());
  for (int64_t* degree :
       {&job.tensor_parallel_degree, &job.pipeline_parallel_degree, &job.virtual_pp_degree,
        &job.context_parallel_degree, &job.expert_parallel_degree}) {
    *degree = std::max<int64_t>(*degree, 1);
  }
  if (job.max_prompt_len == 0) {
    job.max_prompt_len = job.max_seq_len / 2;
  }
  job.recompute |= job.recompute_granularity == "auto" && !job.settings.has("recompute");
  apply_task(job);
  apply_evaluation(job);
  RETURN_IF_ERROR(settle_lora(job));
  RETURN_IF_ERROR(settle_groups(job));
  RETURN_IF_ERROR(check_task(job));
  RETURN_IF_ERROR(check_evaluation(job));
  RETURN_IF_ERROR(check_combinations(job));
  RETURN_IF_ERROR(check_rate_curve(job));
  return job;
}

absl::StatusOr<Job> changed_job(const GivenKeys& job, const Json& changes) {
  Settings settings = job.settings;
  for (const auto& [key, value] : changes.items()) {
    if (value.is_null()) {
      settings.by_key.erase(key);
    } else {
      settings.set(key, value);
    }
  }
  return make_job(std::move(settings));
}

absl::StatusOr<Job> read_job(const fs::path& file, const std::vector<std::string>& arguments) {
  ASSIGN_OR_RETURN(Reading reading, read_written_job(file, arguments));
  if (!reading.faults.status().ok()) {
    apply_keys(std::move(reading.settings), reading.faults);
    return reading.faults.status();
  }
  return make_job(std::move(reading.settings));
}

std::optional<fs::path> find_input(const GivenKeys& job, const std::string& path) {
  std::error_code ignored;
  const fs::path name = with_home_folder(path);
  for (const fs::path& candidate : {name, job.settings.job_file.parent_path() / name}) {
    if (!path.empty() && fs::exists(candidate, ignored)) {
      return candidate;
    }
  }
  return std::nullopt;
}

std::string describe_search(const GivenKeys& job) {
  std::error_code ignored;
  return absl::StrCat("It is not in the working directory (", fs::current_path(ignored).string(),
                      ") or beside the job file (", job.settings.job_file.parent_path().string(),
                      ").");
}

std::vector<std::string> metric_names(const LossKeys& job) {
  std::vector<std::string> names = task_named(job.task).metrics;
  names.insert(names.begin(), step_names::kLoss);
  if (task_named(job.task).row_form == RowForm::kGroups) {
    std::erase(names, job.reference_free ? step_names::kDivergence : "");
    names.insert(names.end(), {step_names::kReward, step_names::kReplyLength});
  }
  return names;
}

}  // namespace lockstep

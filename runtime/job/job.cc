#include "runtime/job/job.h"

#include <cstring>

#include "absl/strings/str_join.h"

#include "common/numerics.h"
#include "common/step_names.h"
#include "runtime/job/keys.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// The defaults that depend on the task, and on its loss.
void apply_task(Job& job) {
  const Settings& settings = job.settings;
  if (job.task.empty()) {
    const char* other = job.input_dir.empty() ? "sft" : "pretrain";
    const bool has_other = !job.input_dir.empty() || !job.dataset_name_or_path.empty();
    job.task = has_other && job.train_dataset_path.empty() ? other : "dpo";
  }
  if (job.task == "pretrain") {
    job.continue_training &= settings.has("continue_training");
    job.min_learning_rate = settings.has("min_learning_rate") ? job.min_learning_rate : 1e-5;
  }
  if (!settings.has("zero_padding")) {
    job.zero_padding = job.task == "dpo" || job.greedy_zero_padding;
  }
  if (job.loss_type == "orpo") {
    job.loss_type = "or";
    job.sft_loss_ratio = settings.has("sft_loss_ratio") ? job.sft_loss_ratio : 1;
  }
  job.reference_free |= job.task != "dpo" || job.loss_type == "simpo" || job.loss_type == "or";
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
  if (!settings.has("greater_is_better")) {
    job.greater_is_better =
        job.metric_for_best_model != "loss" && job.metric_for_best_model != "ppl";
  }
}

absl::Status check_evaluation(const Job& job) {
  const Settings& settings = job.settings;
  std::vector<std::string> metrics = metric_names(job);
  if (job.task != "dpo" && !job.has_own_loss()) {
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

absl::Status check_task(const Job& job) {
  const Settings& settings = job.settings;
  if (settings.has("loss_type") && settings.by_key.at("loss_type").value == "orpo" &&
      job.sft_loss_ratio != 1) {
    return refusal(settings.cite("sft_loss_ratio"), " contradicts loss_type orpo, which means 1.\n",
                   "  Remove the key, or set loss_type to \"or\".");
  }
  if (job.task != "dpo" && job.label_smoothing != 0) {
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
absl::Status check_combinations(const Job& job) {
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

}  // namespace

ElementType Job::precision() const {
  if (bf16) {
    return ElementType::kBfloat16;
  }
  return fp16 ? ElementType::kFloat16 : ElementType::kFloat32;
}

int64_t Job::block_tokens() const {
  const auto by_length = std::bit_floor(std::clamp<uint64_t>(max_seq_len / 4096, 1, 32));
  return block_size(max_seq_len, max_context_parallel_degree > 0 ? max_context_parallel_degree
                                                                 : static_cast<int64_t>(by_length));
}

ElementType Job::gradient_type() const {
  if (is_exact()) {
    return ElementType::kInt64;
  }
  return amp_master_grad ? ElementType::kFloat32 : precision();
}

absl::StatusOr<Job> make_job(Settings settings) {
  Job job;
  job.settings = std::move(settings);
  for (const auto& [key, setting] : job.settings.by_key) {
    RETURN_IF_ERROR(apply_key(key, job));
  }
  for (int64_t* degree :
       {&job.tensor_parallel_degree, &job.pipeline_parallel_degree, &job.virtual_pp_degree}) {
    *degree = std::max<int64_t>(*degree, 1);
  }
  if (job.max_prompt_len == 0) {
    job.max_prompt_len = job.max_seq_len / 2;
  }
  job.recompute |= job.recompute_granularity == "auto" && !job.settings.has("recompute");
  apply_task(job);
  apply_evaluation(job);
  RETURN_IF_ERROR(check_task(job));
  RETURN_IF_ERROR(check_evaluation(job));
  RETURN_IF_ERROR(check_combinations(job));
  return job;
}

absl::StatusOr<Job> changed_job(const Job& job, const Json& changes) {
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
  ASSIGN_OR_RETURN(Settings settings, read_settings(file));
  ASSIGN_OR_RETURN(auto overrides, parse_overrides(arguments));
  overrides.merge(settings.by_key);
  settings.by_key = std::move(overrides);
  return make_job(std::move(settings));
}

std::optional<fs::path> find_input(const Job& job, const std::string& path) {
  std::error_code ignored;
  for (const fs::path& candidate : {fs::path(path), job.settings.job_file.parent_path() / path}) {
    if (!path.empty() && fs::exists(candidate, ignored)) {
      return candidate;
    }
  }
  return std::nullopt;
}

std::string describe_search(const Job& job) {
  std::error_code ignored;
  return absl::StrCat("It is not in the working directory (", fs::current_path(ignored).string(),
                      ") or beside the job file (", job.settings.job_file.parent_path().string(),
                      ").");
}

std::vector<std::string> metric_names(const Job& job) {
  if (job.task != "dpo") {
    return {step_names::kLoss, step_names::kAccuracy};
  }
  return {step_names::kLoss,    "rewards/chosen", "rewards/rejected", "rewards/margins",
          "rewards/accuracies", "logps/chosen",   "logps/rejected"};
}

bool Job::has_own_loss() const { return std::ranges::count(kPairLosses, loss_type) == 0; }

}  // namespace lockstep

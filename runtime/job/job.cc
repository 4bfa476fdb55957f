#include "runtime/job/job.h"

#include "runtime/job/keys.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

absl::Status infer_task(Job& job) {
  const Settings& settings = job.settings;
  if (job.task.empty() && job.train_dataset_path.empty() && !job.dataset_name_or_path.empty()) {
    return refusal(settings.cite("dataset_name_or_path"),
                   " makes this an SFT job, and this version trains only by DPO.\n"
                   "  If the file holds preference pairs, set task to dpo.");
  }
  job.task = "dpo";
  if (job.model_name_or_path.empty()) {
    return refusal(settings.cite("model_name_or_path"),
                   " is missing.\n  Set it to a Hugging Face folder or hub name.");
  }
  return absl::OkStatus();
}

// Keys whose meaning depends on another key, so that the table cannot judge them alone.
absl::Status check_combinations(const Job& job) {
  const Settings& settings = job.settings;
  if (settings.has("save_steps") && !settings.has("save_strategy")) {
    return refusal(settings.cite("save_steps"),
                   " asks for checkpoints, which this version lacks.\n"
                   "  Set save_strategy to \"no\". The final model is always saved.");
  }
  if (job.bf16 && job.fp16) {
    return refusal(settings.cite("fp16"), " and ", settings.cite("bf16"),
                   " ask for two precisions.\n  Set one of them to false.");
  }
  if (job.recompute && job.recompute_granularity == "auto") {
    return refusal(settings.cite("recompute_granularity"),
                   " asks for the planner, which this version lacks.\n"
                   "  Set it to full, full_attn or core_attn.");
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
  RETURN_IF_ERROR(infer_task(job));
  RETURN_IF_ERROR(check_combinations(job));
  return job;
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

absl::StatusOr<fs::path> find_training_file(const Job& job) {
  const bool by_name = job.train_dataset_path.empty() && !job.dataset_name_or_path.empty();
  const std::string& path = by_name ? job.dataset_name_or_path : job.train_dataset_path;
  const std::string cited =
      job.settings.cite(by_name ? "dataset_name_or_path" : "train_dataset_path");
  if (path.empty()) {
    return refusal(cited, " is missing.\n  Set it to a file of preference pairs.");
  }
  const std::optional<fs::path> found = find_input(job, path);
  if (!found) {
    return refusal(cited, " does not exist. ", describe_search(job),
                   "\n  Correct the path, or put the file there.");
  }
  std::error_code ignored;
  return by_name && fs::is_directory(*found, ignored) ? *found / "train.json" : *found;
}

}  // namespace lockstep

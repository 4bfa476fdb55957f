#include "runtime/checkpoint/identity.h"

#include <set>

#include "runtime/checkpoint/checkpoint_folder.h"
#include "runtime/checkpoint/recipe.h"
#include "runtime/checkpoint/resumed_data.h"
#include "runtime/job/model_source.h"
#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

std::string text_of(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string fingerprint_of(const std::unique_ptr<Dataset>& dataset) {
  return dataset ? format_digest(dataset->fingerprint()) : "";
}

std::string config_of(const Program& program) {
  SortedJson config;
  for (const auto& [key, value] : program.model_config.items()) {
    if (!is_about_saving(key)) {
      config[key] = value;
    }
  }
  return text_of(config);
}

}  // namespace

bool must_stay_tied(const Program& program) {
  const auto checkpoints = find_checkpoints_to_resume(program.job);
  std::optional<RunState> saved = checkpoints.ok() ? read_first_state(*checkpoints) : std::nullopt;
  return program.arithmetic_version == 1 ||
         (saved && saved->identity["config"] == config_of(program));
}

absl::Status check_processes_agree(const Program& program, const JobData& data,
                                   const std::vector<std::filesystem::path>& checkpoints) {
  std::map<std::string, std::string> entries = {
      {"config.json", text_of(program.model_config)},
      // GPUs are compared, and named, when the ranks take them.
      {"its path for matrix products, which cpu_kernels sets",
       uses_gpu(program.job) ? "cuda" : product_path(program.job)},
      {"its data",
       fingerprint_of(data.train) + fingerprint_of(data.evaluation) + fingerprint_of(data.test)}};
  for (const std::filesystem::path& checkpoint : checkpoints) {
    entries["the checkpoints that it sees"] += checkpoint.filename();
  }
  const std::set<std::string> local = {
      "input_dir",   "output_dir",   "logging_dir", "threads",
      "cpu_kernels", "memory_limit", "use_cublas",  "resume_from_checkpoint"};
  for (const auto& [key, setting] : program.job.settings.by_key) {
    if (!key.ends_with("_path") && !local.contains(key)) {
      entries["the key " + key] = text_of(setting.value);
    }
  }
  return Processes::current().check_same(entries);
}

absl::StatusOr<RunState> starting_state(const Program& program, const JobData& data,
                                        Cluster& cluster) {
  const KeyGroups<DataKeys, RunKeys, NumericsKeys> job = program.job;
  RunState state = {
      .global_batch_size = program.layout.global_batch(),
      .loss_scale = LossScale(job.scale_loss),
      .arithmetic = {.plan_version = program.arithmetic_version},
      .best_basis = absl::StrCat(job.metric_for_best_model, " ", job.greater_is_better, " ",
                                 job.eval_iters, " ", fingerprint_of(data.evaluation))};
  state.product_path = product_path(program.job);
  state.recipe = recipe_of(program);
  state.identity = {{"config", config_of(program)}, {"task", program.job.task}};
  ASSIGN_OR_RETURN(const uint64_t weights, digest_of_all(cluster, StateRole::kParameter));
  ASSIGN_OR_RETURN(const uint64_t frozen, digest_of_all(cluster, StateRole::kFrozen));
  // The factor tells a weight that is frozen from the same one that is trained.
  state.identity["starting_weights"] = format_digest(weights + 3 * frozen);
  if (program.adapter) {
    state.identity["adapter"] = absl::StrCat(program.adapter->rank, " ", program.adapter->scale());
  }
  record_text_rules(data, state);
  if (job.do_train) {
    state.identity["data"] = fingerprint_of(data.train);
    state.identity["order"] =
        absl::StrCat(job.dataloader_shuffle ? job.seed : -1, " ", job.dataloader_drop_last);
  }
  if (job.do_train && program.job.row_form() == RowForm::kGroups) {
    state.identity["iterations"] = absl::StrCat(program.job.num_iterations);
  }
  return state;
}

absl::Status check_can_resume(const GivenKeys& job, const RunState& starting, const RunState& saved,
                              const std::filesystem::path& checkpoint) {
  constexpr char kOtherwise[] =
      ", or start anew with another output_dir or with resume_from_checkpoint false.";
  constexpr std::pair<const char*, const char*> kParts[] = {
      {"config", "model's config.json"},
      {"task", "task"},
      {"adapter", "LoRA (lora, lora_rank, lora_alpha, rslora)"},
      {"iterations", "num_iterations"},
      {"starting_weights", "model's starting weights"},
      {"data", "training data, or how that is cut into rows"},
      {"order", "order of rows (seed, dataloader_shuffle, dataloader_drop_last)"}};
  for (const auto& [key, description] : kParts) {
    if (const auto own = starting.identity.find(key);
        own != starting.identity.end() && std::ranges::count(saved.identity, *own) == 0) {
      return refusal(checkpoint.string(),
                     ": was written by a run that differs from this one in its ", description,
                     ".\n  Use that run's", kOtherwise);
    }
  }
  if (saved.global_batch_size != starting.global_batch_size) {
    return refusal(job.settings.cite("global_batch_size"), ": this run has ",
                   starting.global_batch_size, " rows a step, but ", checkpoint.string(), " has ",
                   saved.global_batch_size, ".\n  Train or compile with that many", kOtherwise);
  }
  return absl::OkStatus();
}

}  // namespace lockstep

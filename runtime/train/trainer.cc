#include "runtime/train/trainer.h"

#include <chrono>
#include <ranges>

#include <xxhash.h>

#include "common/step_names.h"
#include "runtime/job/model_source.h"
#include "runtime/job/values.h"
#include "runtime/train/digest.h"
#include "runtime/train/loss_scale.h"
#include "runtime/train/preference_batch.h"
#include "runtime/train/progress.h"
#include "runtime/train/run_folder.h"
#include "runtime/train/saved_model.h"
#include "runtime/train/schedule.h"
#include "runtime/train/weights.h"
#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

absl::StatusOr<PreferenceData> load_data(const Program& program) {
  const Job& job = program.job;
  ASSIGN_OR_RETURN(const std::filesystem::path file, find_training_file(job));
  const Packing packed = job.greedy_zero_padding ? Packing::kGreedy : Packing::kInOrder;
  return load_preference_data(
      {.file = file,
       .find_tokenizer = [&] { return find_model(job, ModelPart::kTokenizer); },
       .chat_template = job.chat_template,
       .vocabulary_size = program.vocabulary,
       .row_length = job.max_seq_len,
       .prompt_limit = job.max_prompt_len,
       .packing = job.zero_padding ? packed : Packing::kNone});
}

absl::Status check_processes_agree(const Program& program, const PreferenceData& data) {
  Processes& processes = Processes::current();
  if (processes.count() == 1) {
    return absl::OkStatus();
  }
  const auto text_of = [](const Json& json) {
    return json.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  std::map<std::string, std::string> entries = {{"config.json", text_of(program.model_config)}};
  for (const auto& [key, setting] : program.job.settings.by_key) {
    if (!key.ends_with("_path") && key != "output_dir" && key != "threads" &&
        key != "cpu_kernels" && key != "memory_limit" && key != "use_cublas") {
      entries["the key " + key] = text_of(setting.value);
    }
  }
  uint64_t hash = 0;
  for (const PreferenceRow& row : data.rows) {
    for (const PreferencePair& pair : row) {
      for (const auto* ids : {&pair.prompt, &pair.chosen, &pair.rejected}) {
        hash = XXH3_64bits_withSeed(ids->data(), ids->size() * sizeof(int32_t), hash);
      }
    }
  }
  entries["its data"] = absl::StrCat(hash);
  return processes.check_same(entries);
}

// Each micro-batch takes the next rows of the step, and each data rank its part of those.
MicroBatch micro_batch_of(const Program& program, RowList rows, const StepCounts& counts, int rank,
                          int64_t index) {
  const Layout& layout = program.layout;
  const int64_t first = (index * layout.data + layout.data_index_of(rank)) * layout.micro_batch;
  return make_micro_batch(rows.subspan(first, layout.micro_batch), batch_shape(program.job, layout),
                          counts);
}

class Run {
 public:
  Run(const Program& program, const TrainingOptions& options, Cluster& cluster,
      const RunFolder& folder)
      : program_(program),
        job_(program.job),
        options_(options),
        cluster_(cluster),
        folder_(folder),
        loss_scale_(job_.scale_loss) {}

  absl::Status take_steps(RowSchedule& schedule) {
    Progress progress(options_.log, schedule.steps(),
                      options_.log_is_terminal && !job_.disable_tqdm);
    for (int64_t step = 1; step <= schedule.steps(); ++step) {
      const double rate = learning_rate_at(job_, updates_, schedule.steps());
      ASSIGN_OR_RETURN(const Json line, take_step(step, schedule.rows_of(step - 1), rate));
      const bool is_logged = step % job_.logging_steps == 0;
      if (is_logged) {
        RETURN_IF_ERROR(folder_.append(run_files::kMetrics, line));
      }
      if (options_.logs_steps || options_.log_is_terminal) {
        progress.finish_step(step, line[step_names::kLoss], line["tokens"], line["step_seconds"],
                             is_logged);
      }
      if (std::isnan(line["grad_norm"].get<double>())) {
        progress.say(absl::StrCat("step ", step,
                                  " overflowed and was skipped. The loss scale is now ",
                                  loss_scale_.value(), "."));
      }
    }
    if (updates_ == 0) {
      progress.say(
          "warning: every step overflowed, so the model is unchanged. Lower scale_loss, or use "
          "bf16.");
    }
    return absl::OkStatus();
  }

  absl::Status write_summary(int64_t steps) {
    const Layout& layout = program_.layout;
    ASSIGN_OR_RETURN(const std::string digest, digest_state(cluster_));
    std::vector<int64_t> peaks(layout.ranks());
    for (int64_t rank = 0; rank < layout.ranks(); ++rank) {
      peaks[rank] = program_.memory[layout.stage_of(rank)].total;
    }
    return folder_.write(
        run_files::kSummary,
        {{"layout", layout.to_keys()},
         {"engine", job_.engine},
         {"numerics", job_.numerics},
         {"transport", cluster_.first().transport->name()},
         {"device", cluster_.first().device->description()},
         {"steps", steps},
         {"skipped_steps", steps - updates_},
         {"logging_steps", job_.logging_steps},
         {"state_digest", digest},
         {"planned_peak_bytes", peaks},
         {"train_runtime", seconds_},
         {"train_samples_per_second", static_cast<double>(totals_.pairs) / seconds_},
         {"effective_tokens_per_second", static_cast<double>(totals_.tokens) / seconds_}});
  }

 private:
  // Returns the step's line of metrics.
  absl::StatusOr<Json> take_step(int64_t step, RowList rows, double rate) {
    const StepCounts counts = count_step(rows);
    double seconds = 0;
    RETURN_IF_ERROR(timed(seconds, [&](Rank& rank) {
      RETURN_IF_ERROR(rank.engine->accumulate_gradients([&](int64_t index) {
        MicroBatch batch = micro_batch_of(program_, rows, counts, rank.index, index);
        const float scale = loss_scale_.value();
        const auto bytes = std::as_bytes(std::span(&scale, 1));
        batch[step_names::kLossScale].assign(bytes.begin(), bytes.end());
        return batch;
      }));
      return options_.before_update ? options_.before_update(step, rank) : absl::OkStatus();
    }));
    ASSIGN_OR_RETURN(const Json gradients, digest_line(step, "gradient", StateRole::kGradient));
    UpdateResult result;
    RETURN_IF_ERROR(timed(seconds, [&](Rank& rank) -> absl::Status {
      ASSIGN_OR_RETURN(UpdateResult own,
                       rank.engine->update(static_cast<float>(rate), updates_ + 1));
      if (&rank == &cluster_.first()) {
        result = std::move(own);
      }
      return absl::OkStatus();
    }));
    const bool is_skipped = !std::isfinite(result.gradient_norm);
    updates_ += is_skipped ? 0 : 1;
    ASSIGN_OR_RETURN(const Json weights, digest_line(step, "weight", StateRole::kParameter));
    // Which contributions were dropped after an overflow depends on the layout.
    for (const Json& digests : {is_skipped ? Json() : gradients, weights}) {
      RETURN_IF_ERROR(digests.is_null() ? absl::OkStatus()
                                        : folder_.append(run_files::kDigests, digests));
    }
    seconds_ += seconds;
    totals_.tokens += counts.tokens;
    totals_.pairs += counts.pairs;

    Json line = {
        {"step", step},          {step_names::kLoss, nullptr}, {"grad_norm", result.gradient_norm},
        {"learning_rate", rate}, {"tokens", counts.tokens},    {"step_seconds", seconds}};
    const std::map<std::string, int64_t> divisors = {{batch_names::kPairCounts, counts.pairs}};
    for (const MetricSum& metric : result.metrics) {
      line[metric.name] = metric.sum.value() / static_cast<double>(divisors.at(metric.mean_over));
    }
    if (job_.fp16) {
      line["loss_scale"] = loss_scale_.value();
    }
    // No scale can mend a run that overflows at the lowest.
    if (!job_.fp16 || loss_scale_.value() == LossScale::kLowest) {
      RETURN_IF_ERROR(check_finite(step, line[step_names::kLoss], result));
    }
    loss_scale_.finish_step(is_skipped);
    return line;
  }

  absl::Status timed(double& seconds, absl::FunctionRef<absl::Status(Rank&)> work) {
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(cluster_.in_concert([&](Rank& rank) {
      RETURN_IF_ERROR(work(rank));
      return rank.device->synchronize(Stream::kCompute);
    }));
    seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return absl::OkStatus();
  }

  // Null unless the job asks for digests.
  absl::StatusOr<Json> digest_line(int64_t step, const char* kind, StateRole role) {
    if (!job_.tensor_digests) {
      return Json();
    }
    ASSIGN_OR_RETURN(const Digests digests, digest_tensors(cluster_, role));
    Json by_name = Json::object();
    // In the order of the backward pass, where a fault spreads from the first tensor that has it.
    for (const auto& [name, shape] : std::views::reverse(program_.weights)) {
      by_name[name] = format_digest(digests.at(name));
    }
    return Json{{"step", step}, {"kind", kind}, {"tensors", by_name}};
  }

  absl::Status check_finite(int64_t step, double loss, const UpdateResult& result) {
    if (std::isfinite(loss) && std::isfinite(result.gradient_norm)) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::string weight, find_non_finite_weight(program_, cluster_));
    const auto fault = std::find_if(result.faults.rbegin(), result.faults.rend(),
                                    [](int64_t word) { return word != 0; });
    std::string cause =
        std::isfinite(loss) ? "the gradient norm is not finite" : "the loss is not finite";
    if (!weight.empty()) {
      cause = absl::StrCat("the weight ", weight, " is not finite");
    } else if (fault != result.faults.rend()) {
      cause = absl::StrCat(std::isfinite(loss) ? "" : cause + ", and ", "the gradient of ",
                           program_.weights.at(result.faults.rend() - fault - 1).first,
                           " is not finite or too large to add up exactly");
    }
    return failure(
        "step ", step, ": ", cause,
        ".\n  The run has stopped. Check the starting weights, or lower learning_rate or beta.");
  }

  const Program& program_;
  const Job& job_;
  const TrainingOptions& options_;
  Cluster& cluster_;
  const RunFolder& folder_;
  LossScale loss_scale_;
  int32_t updates_ = 0;  // The steps that were not skipped.
  double seconds_ = 0;
  StepCounts totals_;
};

// A tokenizer that a row of token ids never needed may be missing, unless the job names it.
absl::StatusOr<std::filesystem::path> find_tokenizer_to_copy(const Job& job) {
  absl::StatusOr<std::filesystem::path> found = find_model(job, ModelPart::kTokenizer);
  return found.ok() || !job.tokenizer_name_or_path.empty() ? found
                                                           : find_model(job, ModelPart::kConfig);
}

}  // namespace

absl::Status train(const Program& program, const TrainingOptions& options) {
  const Job& job = program.job;
  ASSIGN_OR_RETURN(const PreferenceData data, load_data(program));
  ASSIGN_OR_RETURN(RowSchedule schedule,
                   RowSchedule::create(job, program.layout.global_batch(), data.rows));
  RETURN_IF_ERROR(check_processes_agree(program, data));
  ASSIGN_OR_RETURN(Cluster cluster, Cluster::start(program));
  RETURN_IF_ERROR(initialize_weights(program, cluster));
  ASSIGN_OR_RETURN(const std::filesystem::path model, find_model(job, ModelPart::kConfig));
  ASSIGN_OR_RETURN(const std::filesystem::path tokenizer, find_tokenizer_to_copy(job));
  ASSIGN_OR_RETURN(const RunFolder folder, RunFolder::create(job, {model, tokenizer}, options.log));
  RETURN_IF_ERROR(folder.copy_tokenizer(tokenizer));

  options.log << data.report << "\n"
              << program.layout.describe() << ", on " << cluster.first().device->description()
              << (program.layout.pipeline > 1 ? ", up to " : ", ")
              << format_bytes(peak_bytes(program.memory)) << " a rank.\n";
  Run run(program, options, cluster, folder);
  RETURN_IF_ERROR(run.take_steps(schedule));
  RETURN_IF_ERROR(save_weights(program, cluster, folder.path() / run_files::kWeights));
  RETURN_IF_ERROR(folder.write_model_config(program.model_config, job.precision()));
  // Last, so that a folder with a summary holds a whole run.
  RETURN_IF_ERROR(run.write_summary(schedule.steps()));
  options.log << "Saved the model and its metrics in " << folder.path().string() << "\n";
  return absl::OkStatus();
}

}  // namespace lockstep

#include "runtime/train/trainer.h"

#include <chrono>
#include <ranges>

#include "common/step_names.h"
#include "runtime/job/model_source.h"
#include "runtime/job/values.h"
#include "runtime/train/digest.h"
#include "runtime/train/preference_batch.h"
#include "runtime/train/progress.h"
#include "runtime/train/run_folder.h"
#include "runtime/train/schedule.h"
#include "runtime/train/weights.h"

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

// Each micro-batch takes the next rows of the step, and each data rank its part of those.
MicroBatch micro_batch_of(const Program& program, RowList rows, const StepCounts& counts, int rank,
                          int64_t index) {
  const Layout& layout = program.layout;
  const int64_t first = (index * layout.data + rank / layout.tensor) * layout.micro_batch;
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
        folder_(folder) {}

  absl::Status take_steps(RowSchedule& schedule) {
    Progress progress(options_.log, schedule.steps(),
                      options_.log_is_terminal && !job_.disable_tqdm);
    for (int64_t step = 1; step <= schedule.steps(); ++step) {
      const double rate = learning_rate_at(job_, step - 1, schedule.steps());
      ASSIGN_OR_RETURN(const Json line, take_step(step, schedule.rows_of(step - 1), rate));
      const bool is_logged = step % job_.logging_steps == 0;
      if (is_logged) {
        RETURN_IF_ERROR(folder_.append(run_files::kMetrics, line));
      }
      if (options_.logs_steps || options_.log_is_terminal) {
        progress.finish_step(step, line[step_names::kLoss], line["tokens"], line["step_seconds"],
                             is_logged);
      }
    }
    return absl::OkStatus();
  }

  absl::Status write_summary(int64_t steps) {
    const Layout& layout = program_.layout;
    ASSIGN_OR_RETURN(const std::string digest, digest_state(cluster_));
    return folder_.write(
        run_files::kSummary,
        {{"layout",
          {{"devices", layout.ranks()},
           {"tensor_parallel_degree", layout.tensor},
           {"data_parallel_degree", layout.data},
           {"per_device_train_batch_size", layout.micro_batch},
           {"gradient_accumulation_steps", layout.accumulation},
           {"global_batch_size", layout.global_batch()},
           {"max_tensor_parallel_degree", layout.grains}}},
         {"engine", job_.engine},
         {"device", cluster_.first().device->description()},
         {"steps", steps},
         {"logging_steps", job_.logging_steps},
         {"state_digest", digest},
         {"planned_peak_bytes", std::vector<int64_t>(layout.ranks(), program_.arena_bytes)},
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
        return micro_batch_of(program_, rows, counts, rank.index, index);
      }));
      return options_.before_update ? options_.before_update(step, rank) : absl::OkStatus();
    }));
    RETURN_IF_ERROR(record_digests(step, "gradient", StateRole::kGradient));
    UpdateResult result;
    RETURN_IF_ERROR(timed(seconds, [&](Rank& rank) -> absl::Status {
      ASSIGN_OR_RETURN(UpdateResult own,
                       rank.engine->update(static_cast<float>(rate), static_cast<int32_t>(step)));
      if (rank.index == 0) {
        result = std::move(own);
      }
      return absl::OkStatus();
    }));
    RETURN_IF_ERROR(record_digests(step, "weight", StateRole::kParameter));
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
    RETURN_IF_ERROR(check_finite(step, line[step_names::kLoss], result));
    return line;
  }

  absl::Status timed(double& seconds, absl::FunctionRef<absl::Status(Rank&)> work) {
    const auto start = std::chrono::steady_clock::now();
    RETURN_IF_ERROR(cluster_.on_every_rank([&](Rank& rank) {
      RETURN_IF_ERROR(work(rank));
      return rank.device->synchronize(Stream::kCompute);
    }));
    seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    return absl::OkStatus();
  }

  absl::Status record_digests(int64_t step, const char* kind, StateRole role) {
    if (!job_.tensor_digests) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Digests digests, digest_tensors(cluster_, role));
    Json by_name = Json::object();
    // In the order of the backward pass, where a fault spreads from the first tensor that has it.
    for (const StateTensor& tensor : std::views::reverse(cluster_.first().engine->state())) {
      if (tensor.role == role) {
        by_name[tensor.name] = format_digest(digests.at(tensor.name));
      }
    }
    return folder_.append(run_files::kDigests,
                          {{"step", step}, {"kind", kind}, {"tensors", by_name}});
  }

  absl::Status check_finite(int64_t step, double loss, const UpdateResult& result) {
    if (std::isfinite(loss) && result.faults.empty()) {
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const std::string weight, find_non_finite_weight(cluster_));
    std::string cause = "the loss is not finite";
    if (!weight.empty()) {
      cause = absl::StrCat("the weight ", weight, " is not finite");
    } else if (!result.faults.empty()) {
      cause = absl::StrCat(std::isfinite(loss) ? "" : cause + ", and ", "the gradient of ",
                           result.faults.back(), " is not finite or too large to add up exactly");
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
  ASSIGN_OR_RETURN(Cluster cluster, Cluster::start(program));
  RETURN_IF_ERROR(initialize_weights(program, cluster));
  ASSIGN_OR_RETURN(const std::filesystem::path model, find_model(job, ModelPart::kConfig));
  ASSIGN_OR_RETURN(const std::filesystem::path tokenizer, find_tokenizer_to_copy(job));
  ASSIGN_OR_RETURN(const RunFolder folder, RunFolder::create(job, {model, tokenizer}, options.log));
  RETURN_IF_ERROR(folder.copy_tokenizer(tokenizer));

  options.log << data.report << "\n"
              << program.layout.describe() << ", on " << cluster.first().device->description()
              << ", " << format_bytes(program.arena_bytes) << " a rank.\n";
  Run run(program, options, cluster, folder);
  RETURN_IF_ERROR(run.take_steps(schedule));
  RETURN_IF_ERROR(save_weights(cluster, folder.path() / run_files::kWeights));
  RETURN_IF_ERROR(folder.write_model_config(program.model_config));
  // Last, so that a folder with a summary holds a whole run.
  RETURN_IF_ERROR(run.write_summary(schedule.steps()));
  options.log << "Saved the model and its metrics in " << folder.path().string() << "\n";
  return absl::OkStatus();
}

}  // namespace lockstep

#include "runtime/train/stepper.h"

#include <chrono>
#include <ranges>

#include "common/step_names.h"
#include "runtime/train/weights.h"
#include "runtime/transport/processes.h"

namespace lockstep {

absl::StatusOr<Json> Stepper::take_step(const Dataset& data, const RowSchedule& schedule,
                                        double rate, RunState& state) {
  const std::vector<int64_t> indices = schedule.rows_of(state.step);
  ASSIGN_OR_RETURN(const std::vector<Row> rows, read_rows(data, indices));
  const std::vector<RowReference> references =
      references_.look_up(indices, rows, !schedule.is_in_last_epoch(state.step));
  const int64_t step = ++state.step;
  const std::vector<int64_t> order =
      deal_rows(rows, program_.layout.data, program_.layout.micro_batch);
  const StepCounts counts = count_step(rows, job_.block_tokens());
  double seconds = 0;
  ScaleSearch scales(program_, state.gradient_scales);
  Attempt last;
  do {
    const std::vector<int32_t> bits = scales.fraction_bits();
    const TrainingStep training = {step, state.loss_scale.value(), references, order,
                                   bits, scales.least_norm()};
    ASSIGN_OR_RETURN(last, attempt(rows, counts, training, rate, state.updates + 1, seconds));
  } while (scales.must_repeat(last.result));
  repetition_ = scales.describe();
  const auto& [result, gradients] = last;
  references_.keep(indices, rows, references, result.recorded);
  const bool is_skipped = !std::isfinite(result.gradient_norm);
  state.updates += is_skipped ? 0 : 1;
  ASSIGN_OR_RETURN(const Json weights, digest_line(step, "weight", StateRole::kParameter));
  // Which contributions were dropped after an overflow depends on the layout.
  for (const Json& digests : {is_skipped ? Json() : gradients, weights}) {
    RETURN_IF_ERROR(digests.is_null() ? absl::OkStatus()
                                      : folder_.append(run_files::kDigests, digests));
  }
  seconds_ += seconds;
  totals_.tokens += counts.tokens;
  totals_.pairs += counts.pairs;
  totals_.examples += counts.examples;

  Json line = {
      {"step", step},          {step_names::kLoss, nullptr}, {"grad_norm", result.gradient_norm},
      {"learning_rate", rate}, {"tokens", counts.tokens},    {"step_seconds", seconds}};
  for (const MetricSum& metric : result.metrics) {
    line[metric.name] = counts.mean_of(metric);
  }
  if (job_.fp16) {
    line["loss_scale"] = state.loss_scale.value();
  }
  // No scale can mend a run that overflows at the lowest.
  if (!job_.fp16 || state.loss_scale.value() == LossScale::kLowest) {
    RETURN_IF_ERROR(check_finite(step, line[step_names::kLoss], result));
  }
  state.loss_scale.finish_step(is_skipped);
  return line;
}

// It leaves every sum cleared, so that another may follow.
absl::StatusOr<Stepper::Attempt> Stepper::attempt(RowList rows, const StepCounts& counts,
                                                  const TrainingStep& step, double rate,
                                                  int64_t update_number, double& seconds) {
  RETURN_IF_ERROR(timed(seconds, [&](Rank& rank) {
    RETURN_IF_ERROR(rank.engine->accumulate_gradients([&](int64_t index) {
      return micro_batch_of(program_, rows, counts, rank.index, index, step);
    }));
    return options_.before_update ? options_.before_update(step.number, rank) : absl::OkStatus();
  }));
  Attempt attempt;
  ASSIGN_OR_RETURN(attempt.gradient_digests,
                   digest_line(step.number, "gradient", StateRole::kGradient));
  RETURN_IF_ERROR(timed(seconds, [&](Rank& rank) -> absl::Status {
    ASSIGN_OR_RETURN(UpdateResult own, rank.engine->update(static_cast<float>(rate),
                                                           static_cast<int32_t>(update_number)));
    if (&rank == &cluster_.first()) {
      attempt.result = std::move(own);
    }
    return absl::OkStatus();
  }));
  return attempt;
}

absl::Status Stepper::timed(double& seconds, absl::FunctionRef<absl::Status(Rank&)> work) {
  const auto start = std::chrono::steady_clock::now();
  RETURN_IF_ERROR(cluster_.in_concert([&](Rank& rank) {
    if (rank.profiler) {
      rank.profiler->start_part(seconds == 0);
    }
    RETURN_IF_ERROR(work(rank));
    RETURN_IF_ERROR(rank.device->synchronize(Stream::kCompute));
    if (rank.profiler) {
      rank.profiler->end_part();
    }
    return absl::OkStatus();
  }));
  seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return absl::OkStatus();
}

absl::StatusOr<Json> Stepper::digest_line(int64_t step, const char* kind, StateRole role) {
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

absl::Status Stepper::check_finite(int64_t step, double loss, const UpdateResult& result) {
  if (std::isfinite(loss) && std::isfinite(result.gradient_norm)) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::string weight, find_non_finite_weight(program_, cluster_));
  const auto fault = std::find_if(result.faults.rbegin(), result.faults.rend(),
                                  [](int64_t word) { return word % kOutOfRange != 0; });
  const auto large = std::ranges::find_if(result.faults, [](int64_t word) { return word != 0; });
  if (weight.empty() && fault == result.faults.rend() && large != result.faults.end()) {
    return failure("step ", step, ": the gradient of ",
                   program_.weights.at(large - result.faults.begin()).first,
                   " is too large for a plan of arithmetic_version ", program_.arithmetic_version,
                   ".\n  The run has stopped. Compile the job again.");
  }
  std::string cause =
      std::isfinite(loss) ? "the gradient norm is not finite" : "the loss is not finite";
  if (!weight.empty()) {
    cause = absl::StrCat("the weight ", weight, " is not finite");
  } else if (fault != result.faults.rend()) {
    cause =
        absl::StrCat(std::isfinite(loss) ? "" : cause + ", and ", "the gradient of ",
                     program_.weights.at(result.faults.rend() - fault - 1).first, " is not finite");
  }
  return failure(
      "step ", step, ": ", cause,
      ".\n  The run has stopped. Check the starting weights, or lower learning_rate or beta.");
}

absl::Status Stepper::report_profile() const {
  Json own = Json::array();
  for (const Rank& rank : cluster_.ranks()) {
    own.push_back(rank.profiler->findings());
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> shared, Processes::current().share(own.dump()));
  Json ranks = Json::array();
  for (const std::string& text : shared) {
    const Json part = Json::parse(text);
    ranks.insert(ranks.end(), part.begin(), part.end());
  }
  options_.log << profile_table(ranks) << "Perfetto opens the last step's trace: "
               << (folder_.path() / run_files::kTrace).string() << "\n";
  return folder_.write(run_files::kTrace, profile_trace(ranks));
}

Json Stepper::speeds() const {
  const auto rate = [&](int64_t count) {
    return seconds_ > 0 ? static_cast<double>(count) / seconds_ : 0;
  };
  return {{"train_runtime", seconds_},
          {"train_samples_per_second", rate(totals_.pairs + totals_.examples)},
          {"effective_tokens_per_second", rate(totals_.tokens)}};
}

}  // namespace lockstep

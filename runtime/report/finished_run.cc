#include "runtime/report/finished_run.h"

#include <cmath>

#include "absl/strings/str_replace.h"

#include "common/step_names.h"
#include "runtime/io/file.h"
#include "runtime/io/records.h"
#include "runtime/report/run_folder.h"

namespace lockstep {
namespace {

constexpr char kTrainerState[] = "trainer_state.json";

absl::StatusOr<FinishedRun> read_trainer_state(const std::string& label,
                                               const std::filesystem::path& file) {
  ASSIGN_OR_RETURN(std::string text, read_text_file(file));
  // Python writes these words, which JSON lacks, for the gradient norm of a step that overflowed.
  absl::StrReplaceAll({{"NaN", "null"}, {"-Infinity", "null"}, {"Infinity", "null"}}, &text);
  ASSIGN_OR_RETURN(const JsonDocument state, parse_json_document(text, file.string()));
  FinishedRun run = {.label = label, .summary = Json::object(), .is_foreign = true};
  const Json history = member(state.object, "log_history");
  for (const Json& entry : history.is_array() ? history : Json::array()) {
    // PaddleNLP has the first name, and transformers the second.
    const Json step = member(entry, entry.contains("global_step") ? "global_step" : "step");
    if (step.is_number_integer() && entry.contains(step_names::kLoss)) {
      run.metrics[step] = {{step_names::kLoss, entry[step_names::kLoss]}};
    } else if (entry.contains("train_runtime")) {
      run.summary = entry;
    }
  }
  if (run.metrics.empty()) {
    return refusal(state.place("log_history"),
                   ": no loss is logged in log_history.\n  Give the output_dir of a Lockstep run, "
                   "or the trainer_state.json of another trainer.");
  }
  return run;
}

absl::StatusOr<FinishedRun> read_folder(const std::string& label,
                                        const std::filesystem::path& folder) {
  std::error_code ignored;
  if (!std::filesystem::exists(folder / run_files::kSummary, ignored)) {
    return refusal(folder.string(), ": no finished run is here, as there is no ",
                   run_files::kSummary, ".\n  Give the output_dir of a run that has ended.");
  }
  ASSIGN_OR_RETURN(JsonDocument summary, read_json_document(folder / run_files::kSummary));
  FinishedRun run = {label, folder, std::move(summary.object), {}, {}};
  const auto read_line = [&](const Record& record) {
    const Json& line = record.object;
    if (!line.value("step", Json()).is_number_integer()) {
      return refusal(record.place, ": the line has no step.\n  Restore the file from the run.");
    }
    if (line.value("tensors", Json()).is_object() && line.value("kind", Json()).is_string()) {
      run.digests[{line["step"], line["kind"]}] = line["tensors"];
    } else {
      // A step's evaluation has a line of its own.
      run.metrics.try_emplace(line["step"], Json::object()).first->second.update(line);
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(for_each_record(folder / run_files::kMetrics, read_line));
  if (std::filesystem::exists(folder / run_files::kDigests, ignored)) {
    RETURN_IF_ERROR(for_each_record(folder / run_files::kDigests, read_line));
  }
  for (const char* name : {run_files::kRollouts, run_files::kSamples}) {
    const auto read_sample = [&](const Record& record) {
      const Json& step = member(record.object, "step");
      run.samples[{step.is_number_integer() ? step.get<int64_t>() : 0, name}].push_back(
          std::hash<Json>()(record.object));
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(is_file(folder / name) ? for_each_record(folder / name, read_sample)
                                           : absl::OkStatus());
  }
  return run;
}

}  // namespace

double number_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_number() ? found->get<double>() : NAN;
}

absl::StatusOr<FinishedRun> FinishedRun::read(const std::string& label,
                                              const std::filesystem::path& path) {
  if (is_file(path)) {
    return read_trainer_state(label, path);
  }
  const bool is_foreign = is_file(path / kTrainerState) && !is_file(path / run_files::kSummary);
  return is_foreign ? read_trainer_state(label, path / kTrainerState) : read_folder(label, path);
}

double FinishedRun::loss_at(int64_t step) const {
  const auto found = metrics.find(step);
  return found == metrics.end() ? NAN : number_in(found->second, step_names::kLoss);
}

absl::Status align_losses(FinishedRun& first, FinishedRun& second) {
  if (first.is_foreign == second.is_foreign) {
    return absl::OkStatus();
  }
  FinishedRun& own = first.is_foreign ? second : first;
  const FinishedRun& foreign = first.is_foreign ? first : second;
  const int64_t last = own.metrics.empty() ? 0 : own.metrics.rbegin()->first;
  std::map<int64_t, Json> means;
  int64_t previous = 0;
  for (auto at = foreign.metrics.begin(); at != foreign.metrics.upper_bound(last); ++at) {
    double sum = 0;
    for (int64_t step = previous + 1; step <= at->first; ++step) {
      if (!own.metrics.contains(step)) {
        return refusal(own.label, " did not log step ", step, ", which is part of the mean that ",
                       foreign.label, " logs at step ", at->first,
                       ".\n  Run it with logging_steps 1.");
      }
      sum += own.loss_at(step);
    }
    means[at->first] = {{step_names::kLoss, sum / static_cast<double>(at->first - previous)}};
    previous = at->first;
  }
  own.metrics = std::move(means);
  return absl::OkStatus();
}

}  // namespace lockstep

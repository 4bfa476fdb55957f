#include "runtime/train/comparison.h"

#include <cmath>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "common/numerics.h"
#include "common/step_names.h"
#include "runtime/io/records.h"
#include "runtime/io/safetensors.h"
#include "runtime/train/run_folder.h"

namespace lockstep {
namespace {

// Empty if there is none.
using Difference = std::string;

double number_in(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_number() ? found->get<double>() : NAN;
}

template <typename Key>
Json find_line(const std::map<Key, Json>& lines, const Key& key) {
  const auto found = lines.find(key);
  return found == lines.end() ? Json::object() : found->second;
}

bool should_have_logged(const FinishedRun& run, int64_t step) {
  const double interval = number_in(run.summary, "logging_steps");
  return !(interval > 1) || step % static_cast<int64_t>(interval) == 0;
}

Difference compare_metrics(const FinishedRun& first, const FinishedRun& second, int64_t step) {
  const Json one = find_line(first.metrics, step);
  const Json other = find_line(second.metrics, step);
  if (should_have_logged(first, step) && should_have_logged(second, step) &&
      one.contains(step_names::kLoss) != other.contains(step_names::kLoss)) {
    return absl::StrCat("only ", (one.contains(step_names::kLoss) ? first : second).label,
                        " has it");
  }
  for (const auto& [key, value] : one.items()) {
    if (key != "step_seconds" && other.value(key, value) != value) {
      return absl::StrCat(key, " is ", excerpt(value), " against ",
                          excerpt(other.value(key, Json())));
    }
  }
  return "";
}

Difference compare_digests(const FinishedRun& first, const FinishedRun& second, int64_t step) {
  for (const std::string kind : {"gradient", "weight"}) {
    const Json one = find_line(first.digests, {step, kind});
    const Json other = find_line(second.digests, {step, kind});
    for (const auto& [name, digest] : one.items()) {
      if (!other.empty() && other.value(name, Json()) != digest) {
        return absl::StrCat("the first tensor that differs is the ", kind, " of ", name);
      }
    }
  }
  return "";
}

Difference compare_steps(const FinishedRun& first, const FinishedRun& second) {
  std::set<int64_t> steps;
  for (const FinishedRun* run : {&first, &second}) {
    for (const auto& [step, line] : run->metrics) {
      steps.insert(step);
    }
    for (const auto& [key, line] : run->digests) {
      steps.insert(key.first);
    }
  }
  for (const int64_t step : steps) {
    const Difference tensor = compare_digests(first, second, step);
    const Difference metric = compare_metrics(first, second, step);
    if (!tensor.empty() || !metric.empty()) {
      return absl::StrCat("At step ", step, ", ", tensor,
                          tensor.empty() || metric.empty() ? "" : ", and ", metric, ".");
    }
  }
  return "";
}

absl::StatusOr<bool> same_tensor(const WeightReader& one, const WeightReader& other,
                                 const std::string& name) {
  const std::vector<int64_t>& shape = one.tensors().at(name).shape;
  if (!other.tensors().contains(name) || other.tensors().at(name).shape != shape) {
    return false;
  }
  const int64_t columns = shape.empty() ? 1 : std::max<int64_t>(shape.back(), 1);
  const int64_t rows = element_count(Shape(shape.begin(), shape.end())) / columns;
  const int64_t rows_at_once = divide_up(int64_t{1} << 18, columns);
  std::vector<float> left(rows_at_once * columns);
  std::vector<float> right(left.size());
  for (int64_t row = 0; row < rows; row += rows_at_once) {
    const Block block = {row, std::min(rows_at_once, rows - row), 0, columns};
    RETURN_IF_ERROR(one.read(name, block, left.data(), columns));
    RETURN_IF_ERROR(other.read(name, block, right.data(), columns));
    if (!std::ranges::equal(std::as_bytes(std::span(left)), std::as_bytes(std::span(right)))) {
      return false;
    }
  }
  return true;
}

absl::StatusOr<Difference> compare_final_state(const FinishedRun& first,
                                               const FinishedRun& second) {
  const auto has_model = [](const FinishedRun& run) {
    return member(run.summary, "do_train") != false;
  };
  if (!has_model(first) || !has_model(second)) {
    return member(first.summary, "state_digest") == member(second.summary, "state_digest")
               ? ""
               : "Their states differ, by state_digest.";
  }
  ASSIGN_OR_RETURN(const WeightReader one, WeightReader::open(first.folder));
  ASSIGN_OR_RETURN(const WeightReader other, WeightReader::open(second.folder));
  for (const auto& [name, tensor] : one.tensors()) {
    ASSIGN_OR_RETURN(const bool same, same_tensor(one, other, name));
    if (!same) {
      return absl::StrCat("In the final model, the first tensor that differs is ", name, ".");
    }
  }
  if (one.tensors().size() != other.tensors().size()) {
    return absl::StrCat("The final model of ", second.label, " has more tensors.");
  }
  return first.summary.value("state_digest", Json()) == second.summary.value("state_digest", Json())
             ? ""
             : "The final weights are the same, but state_digest, which covers the optimizer, is "
               "not.";
}

// Shows the first and last steps, evenly spaced ones between, and the first that differs.
void print_losses(std::span<const FinishedRun> runs, std::ostream& out) {
  constexpr int64_t kMostLines = 30;
  const int64_t count = std::ssize(runs.front().metrics);
  out << "  step";
  for (const FinishedRun& run : runs) {
    out << absl::StrFormat("  %18s", run.label);
  }
  out << "  difference\n";
  double largest = 0;
  int64_t index = 0;
  for (const auto& [step, line] : runs.front().metrics) {
    std::string text = absl::StrFormat("%6d", step);
    const char* key = line.contains(step_names::kLoss) ? step_names::kLoss : "eval_loss";
    double difference = 0;
    for (const FinishedRun& run : runs) {
      const double loss = number_in(find_line(run.metrics, step), key);
      absl::StrAppendFormat(&text, "  %18.15g", loss);
      difference = std::fmax(difference, std::abs(loss - number_in(line, key)));
    }
    ++index;
    if (index == 1 || index == count || index % divide_up(count, kMostLines) == 0 ||
        (difference > 0 && largest == 0)) {
      out << text << absl::StrFormat("  %10.3g\n", difference);
    }
    largest = std::max(largest, difference);
  }
  out << absl::StrFormat("Largest loss difference over %d steps: %.3g\n", count, largest);
}

}  // namespace

absl::StatusOr<FinishedRun> FinishedRun::read(const std::string& label,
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
  return run;
}

absl::Status compare_runs(std::span<const FinishedRun> runs, std::ostream& out) {
  print_losses(runs, out);
  for (const FinishedRun& run : runs) {
    out << absl::StrFormat("Speed of %s: %.0f tokens/s, %.2f s in all\n", run.label,
                           number_in(run.summary, "effective_tokens_per_second"),
                           number_in(run.summary, "train_runtime"));
  }
  std::vector<std::string> verdicts;
  std::string agreements;
  for (const FinishedRun& run : runs.subspan(1)) {
    const Difference in_steps = compare_steps(runs.front(), run);
    ASSIGN_OR_RETURN(const Difference at_end, compare_final_state(runs.front(), run));
    if (!in_steps.empty() || !at_end.empty()) {
      verdicts.push_back(absl::StrCat("DIFFERENT: ", runs.front().label, " and ", run.label, ".",
                                      in_steps.empty() ? "" : "\n  ", in_steps,
                                      at_end.empty() ? "" : "\n  ", at_end));
    } else {
      absl::StrAppend(&agreements, "\n", runs.front().label, " and ", run.label,
                      " agree bit for bit.");
    }
  }
  if (!verdicts.empty()) {
    return failure(absl::StrJoin(verdicts, "\n"), agreements);
  }
  out << "IDENTICAL: the weights, the optimizer state and every step that all runs logged agree "
         "bit for bit.\n";
  return absl::OkStatus();
}

}  // namespace lockstep

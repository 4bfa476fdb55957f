#include "runtime/report/comparison.h"

#include <cmath>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "common/numerics.h"
#include "common/step_names.h"
#include "runtime/checkpoint/arithmetic.h"
#include "runtime/device/tensor_view.h"
#include "runtime/io/file.h"
#include "runtime/io/safetensors.h"
#include "runtime/job/adapter.h"
#include "runtime/report/run_folder.h"

namespace lockstep {
namespace {

// Empty if there is none.
using Difference = std::string;

template <typename Key>
Json find_line(const std::map<Key, Json>& lines, const Key& key) {
  const auto found = lines.find(key);
  return found == lines.end() ? Json::object() : found->second;
}

bool should_have_logged(const FinishedRun& run, int64_t step) {
  const double interval = number_in(run.summary, "logging_steps");
  const bool was_skipped = static_cast<double>(step) <= number_in(run.summary, "resumed_from_step");
  return !was_skipped && (!(interval > 1) || step % static_cast<int64_t>(interval) == 0);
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

Difference compare_samples(const FinishedRun& first, const FinishedRun& second, int64_t step,
                           const char* file) {
  const auto one = first.samples.find({step, file});
  const auto other = second.samples.find({step, file});
  if (one == first.samples.end() || other == second.samples.end() || one->second == other->second) {
    return "";
  }
  const auto place = std::ranges::mismatch(one->second, other->second).in1;
  return absl::StrCat("At step ", step, ", its sample ", place - one->second.begin() + 1, " in ",
                      file, " differs.");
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
    for (const auto& [key, hashes] : run->samples) {
      steps.insert(key.first);
    }
  }
  for (const int64_t step : steps) {
    if (Difference sample = compare_samples(first, second, step, run_files::kRollouts);
        !sample.empty()) {
      return sample;
    }
    const Difference tensor = compare_digests(first, second, step);
    const Difference metric = compare_metrics(first, second, step);
    if (!tensor.empty() || !metric.empty()) {
      return absl::StrCat("At step ", step, ", ", tensor,
                          tensor.empty() || metric.empty() ? "" : ", and ", metric, ".");
    }
    if (Difference sample = compare_samples(first, second, step, run_files::kSamples);
        !sample.empty()) {
      return sample;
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
  // Only a module's buffers have other types, and no run changes those.
  const std::string& type = one.tensors().at(name).type;
  if (type != "F32" && type != "F16" && type != "BF16") {
    return type == other.tensors().at(name).type;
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

absl::StatusOr<WeightReader> open_result(const FinishedRun& run) {
  const std::filesystem::path adapter = run.folder / kAdapterWeightsFile;
  return is_file(adapter) ? WeightReader::open_file(adapter) : WeightReader::open(run.folder);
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
  ASSIGN_OR_RETURN(const WeightReader one, open_result(first));
  ASSIGN_OR_RETURN(const WeightReader other, open_result(second));
  // Python adds a module's buffers to its result, and a plan does not. state_digest still counts.
  const bool may_have_extras =
      member(first.summary, "frontend") == "torch" && member(second.summary, "frontend") == "torch";
  for (const auto& [name, tensor] : one.tensors()) {
    if (may_have_extras && !other.tensors().contains(name)) {
      continue;
    }
    ASSIGN_OR_RETURN(const bool same, same_tensor(one, other, name));
    if (!same) {
      return absl::StrCat("In the final model, the first tensor that differs is ", name, ".");
    }
  }
  if (!may_have_extras && one.tensors().size() != other.tensors().size()) {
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

void print_speeds(std::span<const FinishedRun> runs, std::ostream& out) {
  for (const FinishedRun& run : runs) {
    if (!run.is_foreign) {
      out << absl::StrFormat("Speed of %s: %.0f tokens/s, %.2f s in all\n", run.label,
                             number_in(run.summary, "effective_tokens_per_second"),
                             number_in(run.summary, "train_runtime"));
    }
  }
}

// Empty unless both are Lockstep's runs, and of two versions.
Difference compare_arithmetic(const FinishedRun& first, const FinishedRun& second) {
  const Arithmetic one = Arithmetic::recorded_in(first.summary);
  const Arithmetic other = Arithmetic::recorded_in(second.summary);
  return first.is_foreign || second.is_foreign || one == other
             ? ""
             : absl::StrCat(
                   "note: ", first.label, " has ", one.describe(), ", and ", second.label, " has ",
                   other.describe(),
                   ", so their last bits may differ. --tolerance compares their losses.\n");
}

}  // namespace

absl::StatusOr<std::string> compare_losses(std::span<const FinishedRun, 2> runs, double tolerance,
                                           std::ostream& out) {
  print_losses(runs, out);
  print_speeds(runs, out);
  out << compare_arithmetic(runs[0], runs[1]);
  int64_t shared_steps = 0;
  for (const auto& [step, line] : runs[0].metrics) {
    if (!line.contains(step_names::kLoss) ||
        !find_line(runs[1].metrics, step).contains(step_names::kLoss)) {
      continue;
    }
    ++shared_steps;
    if (!(std::abs(runs[0].loss_at(step) - runs[1].loss_at(step)) <= tolerance)) {
      return failure(absl::StrFormat(
          "DIFFERENT: at step %d, the loss is %.9g against %.9g, which is more than %g apart.",
          step, runs[0].loss_at(step), runs[1].loss_at(step), tolerance));
    }
  }
  if (shared_steps == 0) {
    return refusal(runs[0].label, " and ", runs[1].label,
                   " logged no loss at the same step.\n  Run both with logging_steps 1.");
  }
  return absl::StrCat("CLOSE: the losses are within ", tolerance, " at the ", shared_steps,
                      " steps that both runs logged.");
}

absl::StatusOr<std::string> compare_runs(std::span<const FinishedRun> runs, std::ostream& out) {
  print_losses(runs, out);
  print_speeds(runs, out);
  std::vector<std::string> verdicts;
  std::string agreements;
  for (const FinishedRun& run : runs.subspan(1)) {
    out << compare_arithmetic(runs.front(), run);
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
  return "IDENTICAL: the weights, the optimizer state and every step that all runs logged agree "
         "bit for bit.";
}

}  // namespace lockstep

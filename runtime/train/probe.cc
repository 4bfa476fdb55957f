#include "runtime/train/probe.h"

#include <cmath>

#include "common/step_names.h"
#include "runtime/train/evaluation.h"

namespace lockstep {
namespace {

// Single labels, as a mean of many would even out their errors.
constexpr int64_t kProbedLabels = 4;
// Relative to the log-probability, or to 1 if that is less. Some models have logits in the
// thousands, where float32 alone costs a tenth of this.
constexpr double kTolerance = 1e-3;
constexpr double kToleranceIn16Bits = 5e-2;

// The first ids, with a label on the last of them.
class OneLabel final : public Dataset {
 public:
  OneLabel(std::vector<int32_t> ids, bool is_pair) {
    const int32_t label = ids.back();
    if (is_pair) {
      row_.pairs = {{{ids.begin(), ids.end() - 1}, {label}, {label}}};
      return;
    }
    std::vector<int32_t> labels(ids.size(), kNoLabel);
    labels.back() = label;
    row_.examples = {{std::move(ids), std::move(labels)}};
  }

  int64_t size() const override { return 1; }
  absl::StatusOr<Row> row(int64_t /*index*/) const override { return row_; }
  absl::StatusOr<std::string> place(int64_t /*index*/) const override { return report(); }
  uint64_t fingerprint() const override { return 0; }
  std::string report() const override { return "the row that checks an imported model"; }

 private:
  Row row_;
};

}  // namespace

absl::Status check_probe(const Program& program, Cluster& cluster, std::ostream& log) {
  if (!program.probe) {
    return absl::OkStatus();
  }
  const auto& [ids, log_probs, is_rounded] = *program.probe;
  const KeyGroups<ModelKeys, RowKeys, NumericsKeys> job = program.job;
  const bool is_pair = job.row_form == RowForm::kPairs;
  const bool is_exact = job.precision() == ElementType::kFloat32 && !is_rounded;
  const int64_t last = std::min(std::ssize(log_probs), job.max_seq_len - 1);
  double largest = 0;
  for (int64_t part = 1; part <= kProbedLabels; ++part) {
    const int64_t position = divide_up(last * part, kProbedLabels);
    const OneLabel row({ids.begin(), ids.begin() + position + 1}, is_pair);
    ASSIGN_OR_RETURN(const Json metrics, evaluate(program, cluster, row, 0, ""));
    const double own = is_pair ? metrics.at("logps/chosen").get<double>()
                               : -metrics.at(step_names::kLoss).get<double>();
    const double expected = log_probs[position - 1];
    const double difference = std::abs(own - expected);
    if (!(difference <= (is_exact ? kTolerance : kToleranceIn16Bits) * std::max(-expected, 1.0))) {
      return refusal(job.settings.cite("model_name_or_path"),
                     " cannot be imported: on a short row, token ", position,
                     " has the log-probability ", own, " here and ", expected,
                     " in PyTorch.\n  The model does something that its trace does not show. "
                     "docs/importing.md lists what can be imported.");
    }
    largest = std::max(largest, difference);
  }
  log << "The imported model is within " << largest
      << " of PyTorch's log-probabilities on a short row.\n";
  return absl::OkStatus();
}

}  // namespace lockstep

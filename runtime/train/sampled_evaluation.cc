#include "runtime/train/sampled_evaluation.h"

#include <numeric>

#include "common/step_names.h"
#include "runtime/train/evaluation.h"
#include "runtime/train/same_rows.h"

namespace lockstep {
namespace {

class AnsweredRows final : public Dataset {
 public:
  explicit AnsweredRows(const std::vector<Row>& rows) : rows_(rows) {}

  int64_t size() const override { return std::ssize(rows_); }
  absl::StatusOr<Row> row(int64_t index) const override { return rows_[index]; }
  absl::StatusOr<std::string> place(int64_t index) const override {
    return rows_[index].groups.front().place;
  }
  uint64_t fingerprint() const override { return 0; }
  std::string report() const override { return "the sampled replies"; }

 private:
  const std::vector<Row>& rows_;
};

// What comes before its last reply. One that is labelled throughout gives its first half.
std::vector<int32_t> prompt_of(const Example& example) {
  const auto is_label = [](int32_t label) { return label != kNoLabel; };
  const auto last_label = std::find_if(example.labels.rbegin(), example.labels.rend(), is_label);
  const int64_t size =
      example.labels.rend() - std::find_if_not(last_label, example.labels.rend(), is_label);
  return {example.ids.begin(),
          example.ids.begin() + (size > 0 ? size : std::ssize(example.ids) / 2)};
}

void add_prompts(Row& row) {
  for (const PreferencePair& pair : row.pairs) {
    row.groups.push_back({.prompt = pair.prompt});
  }
  for (const Example& example : row.examples) {
    row.groups.push_back({.prompt = prompt_of(example)});
  }
}

}  // namespace

absl::StatusOr<SampledEvaluation> evaluate_with_samples(const Program& program, Cluster& cluster,
                                                        Rollouts& rollouts, const Dataset& dataset,
                                                        int64_t most_batches,
                                                        const std::string& prefix,
                                                        RunPosition position) {
  const int64_t batches =
      most_batches > 0 ? std::min(most_batches, dataset.size()) : dataset.size();
  std::vector<int64_t> indices(std::min(batches * program.layout.global_batch(), dataset.size()));
  std::iota(indices.begin(), indices.end(), 0);
  ASSIGN_OR_RETURN(std::vector<Row> rows, read_same_rows(dataset, indices));
  std::ranges::for_each(rows, add_prompts);
  RETURN_IF_ERROR(
      rollouts.sample(std::bind_front(&Cluster::in_concert, &cluster), rows, "evaluation"));
  if (program.job.row_form() != RowForm::kGroups) {
    ASSIGN_OR_RETURN(Json metrics, evaluate(program, cluster, dataset, most_batches, prefix));
    return SampledEvaluation{std::move(metrics), rollouts.describe(rows, position.step)};
  }
  ASSIGN_OR_RETURN(const Json rewards, rollouts.judge(rows, position));
  ASSIGN_OR_RETURN(Json metrics, evaluate(program, cluster, AnsweredRows(rows), 0, prefix));
  if (program.job.reference_free) {
    metrics.erase(prefix + step_names::kDivergence);
  }
  for (const Json& more : {reply_metrics(rows), rewards}) {
    for (const auto& [name, value] : more.items()) {
      metrics[prefix + name] = value;
    }
  }
  return SampledEvaluation{std::move(metrics), rollouts.describe(rows, position.step)};
}

}  // namespace lockstep

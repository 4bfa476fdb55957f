// Guesses a candidate's time and memory in microseconds, to choose the few that are worth
// compiling.
//
// For each way to split and to recompute a layer, the model is compiled once with three layers on
// three stages. That prices a layer and the model's two ends, and formulas do the rest.
#pragma once

#include "compiler/planner/candidates.h"
#include "compiler/planner/model_cost.h"

namespace lockstep::planner {

struct Estimate {
  double seconds = 0;
  std::vector<double> bytes;        // For each stage.
  std::vector<int64_t> nccl_bytes;  // Beside those, if the ranks use NCCL.

  double peak() const { return std::ranges::max(bytes); }
};

class Estimator {
 public:
  Estimator(const Space& space, const Hardware& hardware, RowFill fill)
      : space_(space), hardware_(hardware), fill_(fill) {}

  // The other methods take only these candidates, with any recomputation and boundaries.
  absl::Status prepare(const std::vector<Candidate>& candidates);

  Estimate estimate(const Candidate& candidate) const;
  // What recomputing one more layer frees on a stage.
  double saving(const Candidate& candidate, int64_t stage) const;
  // With the boundaries that give the stages the most even times.
  Candidate balanced(Candidate candidate) const;

 private:
  // The tensor, context and expert degrees, sequence parallelism, and the granularity or else an
  // empty text.
  using Kind = std::tuple<int64_t, int64_t, int64_t, bool, std::string>;

  static Kind kind_of(const Layout& layout, const std::string& granularity) {
    return {layout.tensor, layout.context, layout.expert, layout.sequence_parallel, granularity};
  }

  absl::StatusOr<plan::Plan> compile_sample(const Kind& kind) const;
  const ModelCost& cost_of(const Layout& layout, const std::string& granularity) const;

  const Space& space_;
  const Hardware& hardware_;
  RowFill fill_;
  std::map<Kind, plan::Plan> samples_;
  std::map<std::pair<Kind, int64_t>, ModelCost> costs_;  // By the rows of a micro-batch too.
};

}  // namespace lockstep::planner

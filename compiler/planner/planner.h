// The planner's two uses: to advise, and to fill in what a job leaves to it.
#pragma once

#include <ostream>

#include "compiler/planner/search.h"

namespace lockstep::planner {

struct Advice {
  Job job;  // With its devices and its global batch.
  Hardware hardware;
  RowFill fill;
  bool searched_layout = true;
  int64_t limit = 0;  // Bytes for each rank.
  Ranking ranking;
  std::optional<int64_t> fewest_devices;  // If nothing fits and more would.
  std::optional<plan::Plan> best_plan;

  Prices prices_of_best() const {
    return {hardware, fill,          job.precision(), ranking.finalists.front().candidate.layout,
            1,        job.is_exact()};
  }
};

struct AdviceOptions {
  bool searches_layout = true;  // Or else only the recomputation.
  bool reads_data = true;
  bool keeps_best_plan = false;
  std::optional<int64_t> finalists;
};

// For the job's `cluster`. It keeps the layout keys that the job gives, and its global batch.
absl::StatusOr<Advice> advise(const Job& job, const AdviceOptions& options = {});

// The job with the planner's choice in place of an `auto` layout or granularity. Refuses one that
// nothing fits. Under a launcher, all processes get the choice of the first.
absl::StatusOr<Job> settle(const Job& job, bool reads_data, std::ostream& log);

}  // namespace lockstep::planner

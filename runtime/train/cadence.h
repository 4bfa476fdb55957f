// Which rows and which learning rate each step has. Nothing here knows the layout.
#pragma once

#include "runtime/job/job.h"

namespace lockstep {

// The rate of update `step`, from 0, in a run of `steps`.
double learning_rate_at(const OptimizerKeys& job, int64_t step, int64_t steps);

// The job, with those intervals counted that it gives as shares of a run of `steps`.
Job with_intervals_in_steps(Job job, int64_t steps);

class RowOrder {
 public:
  static absl::StatusOr<RowOrder> create(const KeyGroups<DataKeys, RunKeys>& job, int64_t batch,
                                         int64_t count);

  // The same where each batch serves so many steps in a row.
  static absl::StatusOr<RowOrder> create(const KeyGroups<DataKeys, RunKeys>& job, int64_t batch,
                                         int64_t count, int64_t repeats);

  int64_t steps() const { return steps_; }

  // Whether an epoch, or the run, is over after this many steps.
  bool ends_epoch(int64_t steps) const { return steps % steps_per_epoch_ == 0 || steps == steps_; }

  bool is_in_last_epoch(int64_t step) const {
    return step / steps_per_epoch_ == (steps_ - 1) / steps_per_epoch_;
  }

  // For a step from 0. Always a whole batch: an epoch's last step is filled up with -1.
  std::vector<int64_t> rows_of(int64_t step) const;

 private:
  int64_t rows_ = 0;
  std::optional<uint64_t> shuffle_seed_;
  int64_t batch_ = 0;
  int64_t repeats_ = 1;
  int64_t steps_per_epoch_ = 0;
  int64_t steps_ = 0;
};

}  // namespace lockstep

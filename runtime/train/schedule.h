// Which rows and which learning rate each step has. Nothing here knows the layout.
#pragma once

#include "runtime/data/preference_data.h"
#include "runtime/job/job.h"

namespace lockstep {

// The rate of update `step`, from 0, in a run of `steps`.
double learning_rate_at(const Job& job, int64_t step, int64_t steps);

class RowSchedule {
 public:
  // `rows` must outlive the schedule.
  static absl::StatusOr<RowSchedule> create(const Job& job, int64_t batch,
                                            const std::vector<PreferenceRow>& rows);

  int64_t steps() const { return steps_; }

  // Always a whole batch: an epoch's last step is filled up with nulls.
  std::vector<const PreferenceRow*> rows_of(int64_t step);

 private:
  void start_epoch(int64_t epoch);

  const std::vector<PreferenceRow>* rows_ = nullptr;
  std::optional<uint64_t> shuffle_seed_;
  int64_t batch_ = 0;
  int64_t steps_per_epoch_ = 0;
  int64_t steps_ = 0;
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;
};

}  // namespace lockstep

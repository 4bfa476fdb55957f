#include "runtime/train/schedule.h"

#include <numeric>

#include "common/numerics.h"
#include "runtime/train/random.h"

namespace lockstep {
namespace {

// Rounds up, but not for the error in a product such as 0.1 × 30.
int64_t share_of(double fraction, int64_t count) {
  return static_cast<int64_t>(std::ceil(fraction * static_cast<double>(count) * (1 - 1e-12)));
}

}  // namespace

double learning_rate_at(const Job& job, int64_t step, int64_t steps) {
  const int64_t warmup =
      job.warmup_steps > 0 ? job.warmup_steps : share_of(job.warmup_ratio, steps);
  if (step < warmup) {
    return job.learning_rate * static_cast<double>(step) / static_cast<double>(warmup);
  }
  if (job.lr_scheduler_type == "constant") {
    return job.learning_rate;
  }
  const int64_t end = job.decay_steps > 0 ? job.decay_steps : steps;
  if (step >= end) {
    return job.min_learning_rate;
  }
  const double progress = static_cast<double>(step - warmup) / static_cast<double>(end - warmup);
  const double remaining = job.lr_scheduler_type == "cosine"
                               ? (1 + std::cos(std::numbers::pi * progress)) / 2
                               : 1 - progress;
  return job.min_learning_rate + (job.learning_rate - job.min_learning_rate) * remaining;
}

absl::StatusOr<RowSchedule> RowSchedule::create(const Job& job, int64_t batch,
                                                const std::vector<PreferenceRow>& rows) {
  RowSchedule schedule;
  schedule.rows_ = &rows;
  schedule.batch_ = batch;
  if (job.dataloader_shuffle) {
    schedule.shuffle_seed_ = job.seed;
  }
  const int64_t count = std::ssize(rows);
  schedule.steps_per_epoch_ = job.dataloader_drop_last ? count / batch : divide_up(count, batch);
  if (schedule.steps_per_epoch_ == 0) {
    return refusal(job.settings.cite("dataloader_drop_last"), " leaves no step: the data has ",
                   count, " rows, and a step takes ", batch,
                   ".\n  Set it to false, or lower the batch size.");
  }
  schedule.steps_ =
      job.max_steps > 0 ? job.max_steps : share_of(job.num_train_epochs, schedule.steps_per_epoch_);
  return schedule;
}

std::vector<const PreferenceRow*> RowSchedule::rows_of(int64_t step) {
  if (step / steps_per_epoch_ != epoch_) {
    start_epoch(step / steps_per_epoch_);
  }
  const int64_t first = step % steps_per_epoch_ * batch_;
  std::vector<const PreferenceRow*> chosen(batch_);
  for (int64_t index = 0; index < std::min(batch_, std::ssize(order_) - first); ++index) {
    chosen[index] = &(*rows_)[order_[first + index]];
  }
  return chosen;
}

void RowSchedule::start_epoch(int64_t epoch) {
  epoch_ = epoch;
  order_.resize(rows_->size());
  std::iota(order_.begin(), order_.end(), 0);
  if (!shuffle_seed_) {
    return;
  }
  // std::shuffle differs between standard libraries, and the order is part of the result.
  const RandomStream random(*shuffle_seed_, absl::StrCat("epoch ", epoch));
  for (size_t last = order_.size() - 1; last > 0; --last) {
    std::swap(order_[last], order_[random.bits(last) % (last + 1)]);
  }
}

}  // namespace lockstep

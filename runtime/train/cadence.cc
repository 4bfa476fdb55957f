#include "runtime/train/cadence.h"

#include "common/numerics.h"
#include "runtime/engine/random.h"
#include "runtime/job/key_table.h"
#include "runtime/job/rate_curve.h"
#include "runtime/job/values.h"

namespace lockstep {
namespace {

// Rounds up, but not for the error in a product such as 0.1 × 30.
int64_t share_of(double fraction, int64_t count) {
  return static_cast<int64_t>(std::ceil(fraction * static_cast<double>(count) * (1 - 1e-12)));
}

// A permutation of [0, count) that needs no table: a Feistel network on enough bits, applied until
// its result is in range.
int64_t permuted(uint64_t index, uint64_t count, const RandomStream& random) {
  constexpr uint64_t kRounds = 8;
  const int half = std::max((static_cast<int>(std::bit_width(count - 1)) + 1) / 2, 2);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    for (uint64_t round = 0; round < kRounds; ++round) {
      const uint64_t low = index & mask;
      index = low << half | ((index >> half) ^ (random.bits(low * kRounds + round) & mask));
    }
  } while (index >= count);
  return static_cast<int64_t>(index);
}

}  // namespace

double learning_rate_at(const OptimizerKeys& job, int64_t step, int64_t steps) {
  const int64_t warmup =
      job.warmup_steps > 0 ? job.warmup_steps : share_of(job.warmup_ratio, steps);
  return rate_on_curve(job, step, warmup, job.decay_steps > 0 ? job.decay_steps : steps);
}

Job with_intervals_in_steps(Job job, int64_t steps) {
  const auto share_at = [&](const char* key) {
    return job.settings.has(key) ? as_share(job.settings.by_key.at(key).value) : std::nullopt;
  };
  for (const IntervalKey& key : kIntervalKeys) {
    if (const std::optional<double> share = share_at(key.name)) {
      job.*key.field = std::max<int64_t>(share_of(*share, steps), 1);
    }
  }
  if (!job.settings.has("eval_steps") && share_at("logging_steps")) {
    job.eval_steps = job.logging_steps;
  }
  return job;
}

absl::StatusOr<RowOrder> RowOrder::create(const KeyGroups<DataKeys, RunKeys>& job, int64_t batch,
                                          int64_t count) {
  return create(job, batch, count, 1);
}

absl::StatusOr<RowOrder> RowOrder::create(const KeyGroups<DataKeys, RunKeys>& job, int64_t batch,
                                          int64_t count, int64_t repeats) {
  RowOrder order;
  order.repeats_ = repeats;
  order.rows_ = count;
  order.batch_ = batch;
  if (job.dataloader_shuffle) {
    order.shuffle_seed_ = job.seed;
  }
  order.steps_per_epoch_ =
      repeats * (job.dataloader_drop_last ? count / batch : divide_up(count, batch));
  if (order.steps_per_epoch_ == 0) {
    return refusal(job.settings.cite("dataloader_drop_last"), " leaves no step: the data has ",
                   count, " rows, and a step takes ", batch,
                   ".\n  Set it to false, or lower the batch size.");
  }
  order.steps_ =
      job.max_steps > 0 ? job.max_steps : share_of(job.num_train_epochs, order.steps_per_epoch_);
  return order;
}

std::vector<int64_t> RowOrder::rows_of(int64_t step) const {
  const RandomStream random(shuffle_seed_.value_or(0),
                            absl::StrCat("epoch ", step / steps_per_epoch_));
  const int64_t first = step % steps_per_epoch_ / repeats_ * batch_;
  std::vector<int64_t> chosen(batch_, -1);
  for (int64_t index = first; index < std::min(first + batch_, rows_); ++index) {
    chosen[index - first] = shuffle_seed_ ? permuted(index, rows_, random) : index;
  }
  return chosen;
}

}  // namespace lockstep

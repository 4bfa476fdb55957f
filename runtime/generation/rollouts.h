// What a run that samples needs: replies to its prompts, and for groups their rewards.
#pragma once

#include "runtime/generation/rewards.h"
#include "runtime/generation/sampler.h"
#include "runtime/sources/job_data.h"

namespace lockstep {

class Rollouts {
 public:
  // Null for a program without a sampler. Refuses rewards that cannot be used.
  static absl::StatusOr<std::unique_ptr<Rollouts>> load(const Program& program,
                                                        const JobData& data);

  Rollouts(const Program& program, ReplyText text) : program_(program), text_(std::move(text)) {}

  // The `occasion` chooses the random numbers.
  absl::Status sample(Concert concert, std::span<Row> rows, const std::string& occasion) const;
  // See Rewards::judge(). The program's rows must be groups.
  absl::StatusOr<Json> judge(std::span<Row> rows, RunPosition position);

  // A line for each reply.
  std::vector<Json> describe(std::span<const Row> rows, int64_t step) const;

 private:
  const Program& program_;
  const ReplyText text_;
  std::optional<Rewards> rewards_;
};

// The mean reward and length of the replies.
Json reply_metrics(std::span<const Row> rows);

// The largest difference between a log-probability as it was sampled and as a step has recorded it.
double sampler_gap(std::span<const Row> rows, std::span<const PairOfFloats> recorded);

// For a checkpoint between the iterations on one step's replies.
std::string store_replies(std::span<const Row> rows);
absl::Status restore_replies(const std::string& stored, const SamplingKeys& job,
                             std::span<Row> rows);

}  // namespace lockstep

// A job's reward functions. Under a launcher only the first process calls them.
#pragma once

#include "runtime/generation/built_in_rewards.h"
#include "runtime/generation/reply_text.h"
#include "runtime/python/worker.h"

namespace lockstep {

// What a function is told of the run.
struct RunPosition {
  int64_t step = 0;  // Steps taken.
  int64_t steps = 0;
};

class Rewards {
 public:
  // Refuses a function that cannot be found or loaded. `text` must outlive this.
  static absl::StatusOr<Rewards> load(const RewardKeys& job, const ReplyText& text);

  // Refuses a row that lacks what a built-in function reads.
  absl::Status check(const Dataset& prompts) const;

  // Sets each reply's reward and advantage, and returns each function's mean as a metric. Every
  // process gets the same error, which names the function and the row.
  absl::StatusOr<Json> judge(std::span<ReplyGroup* const> groups, RunPosition position);

 private:
  struct Function {
    std::string given;  // As the job spells it.
    std::string name;
    std::string file;
    const BuiltInReward* built_in = nullptr;
    double weight = 1;
  };

  // One for each reply. A function may have no opinion on one.
  using Values = std::vector<std::optional<double>>;

  Rewards(const ReplyText& text, double seconds) : text_(&text), seconds_(seconds) {}

  static absl::StatusOr<Function> find(const RewardKeys& job, const std::string& given);
  absl::Status start_python();
  Json columns_of(std::span<ReplyGroup* const> groups) const;
  absl::StatusOr<Json> call(const Function& function, std::span<ReplyGroup* const> groups,
                            RunPosition position);
  absl::Status blame(const Function& function, std::span<ReplyGroup* const> groups,
                     RunPosition position, absl::Status error);
  absl::StatusOr<Values> values_of(const Function& function, std::span<ReplyGroup* const> groups,
                                   RunPosition position);
  absl::StatusOr<std::string> judge_here(std::span<ReplyGroup* const> groups, RunPosition position);

  const ReplyText* text_;
  double seconds_;
  std::vector<Function> functions_;
  std::unique_ptr<PythonWorker> worker_;
};

}  // namespace lockstep

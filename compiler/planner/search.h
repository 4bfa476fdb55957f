// Finds the fastest candidates that fit. Estimates choose the finalists, and every figure in the
// result comes from a compiled plan.
#pragma once

#include "compiler/planner/estimate.h"
#include "compiler/planner/prediction.h"

namespace lockstep::planner {

struct Finalist {
  Candidate candidate;
  Json keys;
  StepTime time;
  std::vector<MemoryUse> memory;  // Of a rank of each stage.
  int64_t nccl_bytes = 0;         // The largest of the stages' estimates, which come on top.
  std::vector<int64_t> excess;  // By stage, the bytes that it needs beyond those that it may have.
  bool fits = false;

  int64_t total_bytes() const;
};

struct Ranking {
  std::vector<Finalist> finalists;  // Those that fit by time, and then the others by memory.
  int64_t candidates = 0;           // That were estimated.
};

class Search {
 public:
  Search(const Space& space, const Hardware& hardware, RowFill fill)
      : space_(space), hardware_(hardware), fill_(fill), estimator_(space, hardware, fill) {}

  // Compiles about `finalists` candidates, or by default as many as a few seconds allow.
  absl::StatusOr<Ranking> rank(int64_t devices, std::optional<int64_t> finalists = {});
  // Above `devices`, in whole nodes past the first. Nothing if no count up to 8,192 would do.
  std::optional<int64_t> fewest_devices(int64_t devices);

  int64_t limit_on(int64_t devices) const;
  Prices prices_for(const Layout& layout) const {
    return {hardware_, fill_, space_.job().precision(), layout, 1, space_.job().is_exact()};
  }
  absl::StatusOr<plan::Plan> compile(const Candidate& candidate) const;

 private:
  struct Guess {
    Candidate candidate;
    double seconds = 0;
    double peak = 0;
  };

  bool uses_nccl() const { return hardware_.is_gpu && !hardware_.shares_gpus; }
  int64_t reserve_for(int64_t nccl_bytes) const;
  Estimate estimate(const Candidate& candidate) const;
  absl::StatusOr<std::vector<Guess>> guess_all(int64_t devices);
  Guess guess(Candidate candidate, const std::vector<std::string>& granularities) const;
  static std::vector<Candidate> best_of_each_sharding(std::span<const Guess> guesses, double limit);
  std::vector<Candidate> choose_finalists(std::vector<Guess> guesses, int64_t count) const;
  absl::StatusOr<Finalist> measure(const Candidate& candidate) const;
  absl::StatusOr<Finalist> measure_fitted(Candidate candidate, bool finds_least) const;
  absl::StatusOr<std::vector<Finalist>> measure_all(const std::vector<Candidate>& candidates,
                                                    bool finds_least) const;
  absl::Status refine_recomputation(Finalist& winner) const;

  const Space& space_;
  const Hardware& hardware_;
  RowFill fill_;
  Estimator estimator_;
};

}  // namespace lockstep::planner

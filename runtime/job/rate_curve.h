// The learning rate over a run, for our schedules and those of transformers.
#pragma once

#include <array>

#include "runtime/job/job.h"

namespace lockstep {

inline constexpr std::array kRateSchedules = {"linear",
                                              "cosine",
                                              "constant",
                                              "constant_with_warmup",
                                              "cosine_with_min_lr",
                                              "cosine_with_restarts",
                                              "polynomial",
                                              "inverse_sqrt",
                                              "warmup_stable_decay"};

// Refuses lr_scheduler_kwargs that no schedule takes, or that leave this one undefined.
absl::Status check_rate_curve(const OptimizerKeys& job);

// The names in lr_scheduler_kwargs that belong to other schedules.
std::vector<std::string> unused_rate_arguments(const OptimizerKeys& job);

// The rate of update `step`, from 0. The decay ends at update `end`.
double rate_on_curve(const OptimizerKeys& job, int64_t step, int64_t warmup, int64_t end);

}  // namespace lockstep

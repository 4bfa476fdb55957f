// What makes two runs, or two processes of one, the same job.
#pragma once

#include "runtime/train/job_data.h"
#include "runtime/train/run_state.h"

namespace lockstep {

// Whether the job goes on from a checkpoint of a model with the program's config.json.
bool resumes_this_model(const Program& program);

absl::Status check_processes_agree(const Program& program, const JobData& data,
                                   const std::vector<std::filesystem::path>& checkpoints);

// Before the first step, once the ranks hold the starting weights.
absl::StatusOr<RunState> starting_state(const Program& program, const JobData& data,
                                        Cluster& cluster);

absl::Status check_can_resume(const Job& job, const RunState& starting, const RunState& saved,
                              const std::filesystem::path& checkpoint);

}  // namespace lockstep

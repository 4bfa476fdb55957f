// What makes two runs, or two processes of one, the same job.
#pragma once

#include "runtime/checkpoint/run_state.h"
#include "runtime/sources/job_data.h"

namespace lockstep {

// The first release tied the head to the embedding whatever the files held. So its plans keep a
// tie, and so does a job that goes on from a checkpoint with the program's config.json.
bool must_stay_tied(const Program& program);

absl::Status check_processes_agree(const Program& program, const JobData& data,
                                   const std::vector<std::filesystem::path>& checkpoints);

// Before the first step, once the ranks hold the starting weights.
absl::StatusOr<RunState> starting_state(const Program& program, const JobData& data,
                                        Cluster& cluster);

absl::Status check_can_resume(const GivenKeys& job, const RunState& starting, const RunState& saved,
                              const std::filesystem::path& checkpoint);

}  // namespace lockstep

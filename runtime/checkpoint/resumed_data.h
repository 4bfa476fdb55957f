// A resumed run makes the tokens that the run before it made.
#pragma once

#include "runtime/checkpoint/run_state.h"
#include "runtime/sources/job_data.h"

namespace lockstep {

// Under the rules and the date of the run that wrote the first sound one of `checkpoints`.
absl::StatusOr<JobData> load_resumed_data(const Program& program,
                                          const std::vector<std::filesystem::path>& checkpoints,
                                          std::ostream& progress);

// Leaves in the state what a resumed run needs to make the same tokens.
void record_text_rules(const JobData& data, RunState& state);

}  // namespace lockstep

// Makes room in an output folder, without losing what an earlier run left there.
#pragma once

#include <ostream>

#include "runtime/job/job.h"

namespace lockstep {

// The files that a run writes, besides its checkpoints.
std::vector<const char*> output_names();

// What the run would replace moves to `previous-N`, unless the job says to overwrite it. A run that
// goes on from this folder's checkpoint at `resumed_step` keeps all up to that step; otherwise that
// is zero. Throws what std::filesystem throws.
absl::Status clear_earlier_run(const Job& job, const std::filesystem::path& folder,
                               int64_t resumed_step, std::ostream& log);

}  // namespace lockstep

// Makes room in an output folder, without losing what an earlier run left there.
#pragma once

#include <ostream>

#include "runtime/job/job.h"
#include "runtime/weights/carried_files.h"

namespace lockstep {

// The files that any run may write, besides its checkpoints.
std::vector<const char*> output_names();

// How far a run keeps what an earlier one wrote.
struct Resumption {
  int64_t step = 0;        // Of its checkpoint in this folder, or zero if it has none there.
  bool is_at_end = false;  // It takes no step, and evaluates that one again.
};

// What the run would replace moves to `previous-N`, unless the job says to overwrite it. Throws
// what std::filesystem throws.
absl::Status clear_earlier_run(const KeyGroups<OutputKeys, RunKeys>& job,
                               const std::filesystem::path& folder, Resumption resumed,
                               const CarriedFiles& carried, std::ostream& log);

}  // namespace lockstep

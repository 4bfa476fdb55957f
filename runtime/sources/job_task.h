// Lets the rows decide the task of a job that does not name one.
#pragma once

#include <ostream>

#include "runtime/job/job.h"

namespace lockstep {

// Reads the first row. What is wrong with the data is left for its loading to report.
absl::StatusOr<Job> with_task_of_rows(Job job, std::ostream& log);

}  // namespace lockstep

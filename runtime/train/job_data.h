// Finds and loads the data that a job names.
#pragma once

#include <ostream>

#include "runtime/data/dataset.h"
#include "runtime/train/engine.h"

namespace lockstep {

// A part is null if the job does not use it.
struct JobData {
  std::unique_ptr<Dataset> train;
  std::unique_ptr<Dataset> evaluation;
  std::unique_ptr<Dataset> test;
  std::vector<std::filesystem::path> files;
  std::string report;  // Whole lines.
};

// `progress` gets lines only while a long file is prepared.
absl::StatusOr<JobData> load_job_data(const Program& program, std::ostream& progress,
                                      int64_t most_records = INT64_MAX);

}  // namespace lockstep

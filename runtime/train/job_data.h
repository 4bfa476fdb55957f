// Finds and loads the data that a job names.
#pragma once

#include <ostream>

#include "runtime/data/dataset.h"
#include "runtime/train/engine.h"
#include "runtime/train/job_rows.h"
#include "runtime/train/run_state.h"

namespace lockstep {

// A part is null if the job does not use it.
struct JobData {
  std::unique_ptr<Dataset> train;
  std::unique_ptr<Dataset> evaluation;
  std::unique_ptr<Dataset> test;
  std::vector<std::filesystem::path> files;
  std::string report;   // Whole lines.
  DataOptions options;  // That it was read with. They refer to the job.
};

// Gives the DataOptions::observe of each part that has a source of its own.
using ObserverOfPart = std::function<decltype(DataOptions::observe)(DataPart)>;

// In all of these, `progress` gets lines only while a long file is prepared.
absl::StatusOr<JobData> load_job_data(const Program& program, std::ostream& progress,
                                      int64_t most_records = INT64_MAX);

absl::StatusOr<JobData> load_job_data(const Program& program, const ObserverOfPart& observers,
                                      std::ostream& progress);

// Under the rules and the date of the run that wrote the first sound one of `checkpoints`.
absl::StatusOr<JobData> load_job_data(const Program& program,
                                      const std::vector<std::filesystem::path>& checkpoints,
                                      std::ostream& progress);

// Leaves in the state what a resumed run needs to make the same tokens.
void record_text_rules(const JobData& data, RunState& state);

}  // namespace lockstep

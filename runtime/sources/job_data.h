// Finds and loads the data that a job names.
#pragma once

#include <ostream>

#include "absl/functional/function_ref.h"

#include "runtime/data/dataset.h"
#include "runtime/engine/engine.h"
#include "runtime/sources/job_rows.h"

namespace lockstep {

// A part is null if the job does not use it.
struct JobData {
  std::unique_ptr<Dataset> train;
  std::unique_ptr<Dataset> evaluation;
  std::unique_ptr<Dataset> test;
  std::vector<std::filesystem::path> files;
  std::string report;   // Whole lines.
  DataOptions options;  // That it was read with. They refer to the job.

  // Of each part that it has.
  std::vector<TextFacts> text_facts() const;
};

// Gives the DataOptions::observe of each part that has a source of its own.
using ObserverOfPart = std::function<decltype(DataOptions::observe)(DataPart)>;

// In all of these, `progress` gets lines only while a long file is prepared.
absl::StatusOr<JobData> load_job_data(const Program& program, std::ostream& progress,
                                      int64_t most_records = INT64_MAX);

absl::StatusOr<JobData> load_job_data(const Program& program, const ObserverOfPart& observers,
                                      std::ostream& progress);

// `adjust` may change the options that the job's keys give.
absl::StatusOr<JobData> load_job_data(const Program& program, std::ostream& progress,
                                      absl::FunctionRef<void(DataOptions&)> adjust);

}  // namespace lockstep

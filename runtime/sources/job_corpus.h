// Finds the pretraining corpus that a job names.
#pragma once

#include <array>
#include <vector>

#include "runtime/data/dataset.h"
#include "runtime/job/job.h"
#include "runtime/sources/job_rows.h"

namespace lockstep {

bool reads_input_dir(const DataKeys& job);

// For training, several if it is a blend. For another part, none if `split` is to provide it.
absl::StatusOr<std::vector<CorpusSource>> find_corpus_sources(const DataKeys& job, DataPart part);

absl::StatusOr<std::array<double, 3>> parse_split(const DataKeys& job);

}  // namespace lockstep

// `lockstep prepare`: turns a job's data into rows of ids, and shows or writes them.
#pragma once

#include <filesystem>
#include <ostream>

#include "runtime/engine/engine.h"

namespace lockstep {

struct PreparationOptions {
  std::ostream& output;
  std::ostream& progress;
  int64_t shown = 0;           // So many examples are printed token by token.
  std::filesystem::path file;  // For the training rows, or empty. The others go beside it.
};

// Of the program it needs only the job, the model's config and the vocabulary.
absl::Status prepare_job_data(const Program& program, const PreparationOptions& options);

}  // namespace lockstep

#pragma once

#include "runtime/job/job.h"

namespace lockstep {

// The job's output_dir, or else a folder named after its file.
inline std::filesystem::path output_folder(const OutputKeys& job) {
  return job.output_dir.empty() ? "output" / job.settings.job_file.stem()
                                : std::filesystem::path(job.output_dir);
}

}  // namespace lockstep

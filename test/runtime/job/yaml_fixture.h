// Reads jobs that a test writes as YAML.
#pragma once

#include "runtime/job/job.h"
#include "test/support/scratch_folder.h"
#include "test/support/status_matchers.h"

namespace lockstep::testing {

class YamlJobTest : public ::testing::Test {
 protected:
  // `lines` start at line 2 of the file.
  absl::StatusOr<Job> read(const std::string& lines,
                           const std::vector<std::string>& arguments = {}) {
    return read_job(folder_.write("job.yaml", "model_name_or_path: m\n" + lines), arguments);
  }

  ScratchFolder folder_;
};

}  // namespace lockstep::testing

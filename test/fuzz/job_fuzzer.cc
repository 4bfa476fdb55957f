// The input is a job file in JSON or YAML, and after each zero byte an argument of the command
// line. Of the paths that the job names, only that of `deepspeed` is opened.
#include "absl/strings/str_split.h"

#include "runtime/job/layout.h"
#include "test/fuzz/fuzzing.h"
#include "test/support/scratch_folder.h"

namespace lockstep::testing {

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFolder kFolder;
  const std::vector<std::string> parts = absl::StrSplit(as_text(data, size), '\0');
  const absl::StatusOr<Job> job =
      read_job(kFolder.write("job", parts.front()), {parts.begin() + 1, parts.end()});
  if (!is_accepted(job.status())) {
    return 0;
  }
  // Plans carry their job in this form.
  LOCKSTEP_CHECK(Settings::from_json(job->settings.to_json()).ok());
  is_accepted(recomputed_layers(*job, 4).status());
  const absl::StatusOr<Layout> layout = resolve_layout(*job, {.query = 8, .key_value = 2});
  if (is_accepted(layout.status())) {
    LOCKSTEP_CHECK(layout->global_batch() > 0 && !layout->describe().empty());
  }
  return 0;
}

}  // namespace lockstep::testing

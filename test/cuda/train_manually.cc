// `lockstep train JOB --engine manual`, for machines without LLVM.
#include "models/manual/manual_program.h"
#include "runtime/tools/console.h"

namespace lockstep {
namespace {

absl::Status train_manually(const Arguments& arguments) {
  if (arguments.empty()) {
    return refusal("Usage: train_manually JOB [--key value ...]");
  }
  ASSIGN_OR_RETURN(Job job, read_job(arguments.front(), {arguments.begin() + 1, arguments.end()}));
  job.engine = "manual";
  ASSIGN_OR_RETURN(const Program program, manual::make_program(job));
  return train(program, console_options());
}

}  // namespace
}  // namespace lockstep

int main(int count, char** values) {
  return lockstep::run_main(count, values, lockstep::train_manually);
}

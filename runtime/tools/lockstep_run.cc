// Runs a compiled plan. It links neither MLIR nor any model.
#include <iostream>

#include "common/installation.h"
#include "runtime/job/remarks.h"
#include "runtime/plan/plan_file.h"
#include "runtime/plan/plan_program.h"
#include "runtime/tools/console.h"

namespace lockstep {
namespace {

absl::Status run_plan(const Invocation& given) {
  const Arguments& arguments = given.rest;
  if (given.has("--version")) {
    std::cout << "lockstep-run " << version() << "\n";
    return absl::OkStatus();
  }
  if (arguments.empty()) {
    return refusal(
        "command line: the plan is missing. It comes first.\n  See lockstep-run --help.");
  }
  ASSIGN_OR_RETURN(plan::Plan plan, read_plan(arguments.front()));
  ASSIGN_OR_RETURN(Job job, job_of_plan(plan, {arguments.begin() + 1, arguments.end()}));
  print_notes(remarks_on(job));
  ASSIGN_OR_RETURN(const Program program, load_program(std::move(plan), std::move(job)));
  return train(program, console_options());
}

absl::Status dispatch(const Arguments& arguments) {
  const Command command = {
      "lockstep-run",
      "PLAN [--key value ...]",
      "Runs a plan that `lockstep compile` wrote, with any keys that leave the plan alone.",
      {{"--version", "", "Prints the version."}},
      "lockstep-run job.plan --max_steps 100 --output_dir output/short\n"
      "mpirun -n 4 lockstep-run job.plan",
      run_plan};
  return run_command(command, command.name, arguments);
}

}  // namespace
}  // namespace lockstep

int main(int count, char** values) { return lockstep::run_main(count, values, lockstep::dispatch); }

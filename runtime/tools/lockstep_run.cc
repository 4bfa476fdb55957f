// Runs a compiled plan. It links neither MLIR nor any model.
#include <iostream>

#include "common/installation.h"
#include "runtime/plan/plan_file.h"
#include "runtime/plan/plan_program.h"
#include "runtime/tools/console.h"

namespace lockstep {
namespace {

constexpr char kUsage[] = R"(Usage: lockstep-run PLAN [--key value ...]

Runs a plan that `lockstep compile` wrote. The keys that leave the plan alone may be overridden,
such as output_dir, train_dataset_path, learning_rate, max_steps and threads.

Examples:
  lockstep-run job.plan --max_steps 100 --output_dir output/short
  mpirun -n 4 lockstep-run job.plan)";

absl::Status run_plan(const Arguments& arguments) {
  if (asks_for_help(arguments) || std::ranges::count(arguments, "--version") != 0) {
    std::cout << (asks_for_help(arguments) ? kUsage : absl::StrCat("lockstep-run ", version()))
              << "\n";
    return absl::OkStatus();
  }
  if (arguments.empty()) {
    return refusal(kUsage);
  }
  ASSIGN_OR_RETURN(plan::Plan plan, read_plan(arguments.front()));
  ASSIGN_OR_RETURN(Job job, job_of_plan(plan, {arguments.begin() + 1, arguments.end()}));
  print_notes(job);
  ASSIGN_OR_RETURN(const Program program, load_program(std::move(plan), std::move(job)));
  return train(program, console_options());
}

}  // namespace
}  // namespace lockstep

int main(int count, char** values) { return lockstep::run_main(count, values, lockstep::run_plan); }

#include "compiler/commands.h"

#include <cmath>
#include <iostream>

#include "absl/strings/numbers.h"

#include "common/installation.h"
#include "common/suggest.h"
#include "compiler/compile.h"
#include "compiler/pages/page.h"
#include "compiler/parity.h"
#include "compiler/planner/ranking_text.h"
#include "compiler/planner/report.h"
#include "runtime/job/keys.h"
#include "runtime/job/values.h"
#include "runtime/plan/gpu_plan.h"
#include "runtime/plan/inspection.h"
#include "runtime/plan/plan_file.h"
#include "runtime/plan/plan_program.h"
#include "runtime/tools/console.h"
#include "runtime/train/checkpoint_folder.h"
#include "runtime/train/comparison.h"
#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr char kUsage[] = R"(Usage:
  lockstep train JOB [--key value ...]     Compiles the job and runs it.
  lockstep compile JOB -o FILE [--dump-dir DIR] [--key value ...]
                                           Writes an executable plan, and the IR after each pass.
  lockstep plan JOB [--cluster C] [--json] [--report FILE.html] [--key value ...]
                                           Ranks layouts for local, 64xA100-80 or a JSON file.
  lockstep inspect FILE                    Verifies a plan and shows its stages and traffic.
  lockstep parity JOB [--report FILE.html] [--key value ...]
                                           Checks that manual, compiled and one device agree.
  lockstep compare RUN RUN [--tolerance T] [--report FILE.html]
                                           The same verdict on two output folders. With a tolerance
                                           it compares losses, and takes a trainer_state.json too.
  lockstep keys                            Lists the job keys with their defaults, as --help does.
  lockstep --version

Examples:
  lockstep train job.json --tensor_parallel_degree 2 --devices 4
  lockstep compile job.json --devices 4 -o job.plan && mpirun -n 4 ./job.plan
  lockstep plan job.json --cluster 64xA100-80 --report plan.html
  lockstep compare output/job paddle/trainer_state.json --tolerance 1e-3

Exit status: 0 for success, 1 for a run that failed or runs that differ, 2 for refused input.)";

// Removes `name value` or `name=value` from the arguments. The value is empty if it is not there.
absl::StatusOr<std::string> take_option(Arguments& arguments, const std::string& name) {
  std::string value;
  for (auto at = arguments.begin(); at != arguments.end();) {
    if (at->starts_with(name + "=")) {
      value = at->substr(name.size() + 1);
      at = arguments.erase(at);
    } else if (*at != name) {
      ++at;
    } else if (at + 1 == arguments.end() || at[1].starts_with("--")) {
      return refusal("command line: ", name, " has no value.\n  Follow it with one.");
    } else {
      value = at[1];
      at = arguments.erase(at, at + 2);
    }
  }
  return value;
}

absl::StatusOr<fs::path> take_report(Arguments& arguments) {
  ASSIGN_OR_RETURN(fs::path report, take_option(arguments, "--report"));
  RETURN_IF_ERROR(check_report_path(report));
  return report;
}

absl::StatusOr<Job> job_from(const Arguments& arguments) {
  if (arguments.empty() || arguments.front().starts_with("-")) {
    return refusal("command line: the job file is missing. It comes first.\n", kUsage);
  }
  ASSIGN_OR_RETURN(Job job, read_job(arguments.front(), {arguments.begin() + 1, arguments.end()}));
  if (const int launched = Processes::current().count(); launched > 1 && job.devices == 0) {
    job.settings.by_key["devices"] = {"devices", job.devices = launched,
                                      "the launcher's process count"};
  }
  print_notes(job);
  return job;
}

absl::Status train_command(const Arguments& given) {
  Arguments arguments = given;
  ASSIGN_OR_RETURN(const fs::path dump_folder, take_option(arguments, "--dump-dir"));
  ASSIGN_OR_RETURN(Job job, job_from(arguments));
  keep_batch_of_checkpoint(job);
  ASSIGN_OR_RETURN(const Program program, make_program(job, {std::cerr, dump_folder}));
  return train(program, console_options());
}

absl::Status compile_command(const Arguments& given) {
  Arguments arguments = given;
  ASSIGN_OR_RETURN(const fs::path dump_folder, take_option(arguments, "--dump-dir"));
  ASSIGN_OR_RETURN(const fs::path file, take_option(arguments, "-o"));
  ASSIGN_OR_RETURN(const Job job, job_from(arguments));
  std::error_code ignored;
  // For those who want only the dumps, or to know whether the job compiles.
  const bool is_discarded = file == "/dev/null";
  if (file.empty() || (!is_discarded && !may_write_plan(file))) {
    return refusal("command line: -o ",
                   file.empty() ? "is missing" : file.string() + " exists and is not a plan",
                   ".\n  Name a new file for the plan, as in -o job.plan.");
  }
  if (job.engine != "auto") {
    return refusal(job.settings.cite("engine"),
                   " has no plan to compile.\n  Set it to auto, or use `lockstep train`.");
  }
  ASSIGN_OR_RETURN(const plan::Plan plan, compile(job, {std::cerr, dump_folder}));
  if (is_discarded) {
    return absl::OkStatus();
  }
  fs::create_directories(file.parent_path(), ignored);

  if (const absl::Status written = write_plan(plan, file, tools_folder() / "lockstep-run");
      !written.ok()) {
    return refusal(written.message());
  }
  std::cout << "Wrote " << file.string() << ": " << layout_of(plan).ranks() << " rank(s), "
            << (plan.stages_size() > 1 ? "up to " : "")
            << format_bytes(peak_bytes(memory_on_device(job, plan))) << " each.\n";
  return absl::OkStatus();
}

absl::Status plan_command(const Arguments& given) {
  Arguments arguments = given;
  ASSIGN_OR_RETURN(const fs::path report, take_report(arguments));
  const bool wants_json = std::erase(arguments, "--json") > 0;
  ASSIGN_OR_RETURN(const Job job, job_from(arguments));

  ASSIGN_OR_RETURN(const planner::Advice advice,
                   planner::advise(job, {.keeps_best_plan = !report.empty()}));
  std::cout << (wants_json ? planner::to_json(advice).dump(1) + "\n" : planner::to_text(advice));
  if (report.empty()) {
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::string page, planner::to_html(advice));
  return write_report(report, page);
}

absl::Status inspect_command(const Arguments& arguments) {
  if (arguments.size() != 1) {
    return refusal("command line: inspect takes one plan, not ", arguments.size(), ".\n", kUsage);
  }
  ASSIGN_OR_RETURN(const plan::Plan plan, read_plan(arguments.front()));
  ASSIGN_OR_RETURN(const Job job, job_of_plan(plan, {}));
  RETURN_IF_ERROR(verify_for_job(plan, job));
  ASSIGN_OR_RETURN(const std::string text, inspect(plan, job));
  std::cout << text;
  return absl::OkStatus();
}

absl::Status parity_command(const Arguments& given) {
  Arguments arguments = given;
  ASSIGN_OR_RETURN(const fs::path report, take_report(arguments));
  ASSIGN_OR_RETURN(const Job job, job_from(arguments));
  return check_parity(job, console_options(), report);
}

absl::Status compare_command(const Arguments& given) {
  Arguments arguments = given;
  ASSIGN_OR_RETURN(const fs::path report, take_report(arguments));
  ASSIGN_OR_RETURN(const std::string tolerance_text, take_option(arguments, "--tolerance"));
  if (arguments.size() != 2) {
    return refusal("command line: compare takes two runs, not ", arguments.size(), ".\n", kUsage);
  }
  std::array<FinishedRun, 2> runs;
  for (const size_t index : {0, 1}) {
    ASSIGN_OR_RETURN(runs[index], FinishedRun::read(arguments[index], arguments[index]));
  }
  if (tolerance_text.empty() && !runs[0].is_foreign && !runs[1].is_foreign) {
    return announce(compare_runs(runs, std::cout), runs, std::cout, report);
  }
  double tolerance = 0;
  if (!absl::SimpleAtod(tolerance_text, &tolerance) || !std::isfinite(tolerance) || tolerance < 0) {
    return refusal("command line: --tolerance ",
                   tolerance_text.empty() ? "is missing, and another trainer gives other bits"
                                          : excerpt(tolerance_text) + " is not a number from 0 up",
                   ".\n  Give the largest difference in loss to accept, as in --tolerance 1e-3.");
  }
  RETURN_IF_ERROR(align_losses(runs[0], runs[1]));
  return announce(compare_losses(runs, tolerance, std::cout), runs, std::cout, report);
}

absl::Status keys_command(const Arguments& /*arguments*/) {
  std::cout << describe_keys();
  return absl::OkStatus();
}

absl::Status dispatch(const Arguments& arguments) {
  if (arguments.empty()) {
    return refusal(kUsage);
  }
  if (asks_for_help(arguments)) {
    std::cout << "Job keys, for the job file or as --key value:\n\n"
              << describe_keys() << "\n"
              << kUsage << "\n";
    return absl::OkStatus();
  }
  if (arguments.front() == "--version") {
    std::cout << "lockstep " << version() << "\n";
    return absl::OkStatus();
  }
  const std::map<std::string, absl::Status (*)(const Arguments&)> commands = {
      {"train", train_command},   {"compile", compile_command}, {"inspect", inspect_command},
      {"parity", parity_command}, {"compare", compare_command}, {"keys", keys_command},
      {"plan", plan_command}};
  std::vector<std::string> names;
  for (const auto& [name, command] : commands) {
    if (name == arguments.front()) {
      return command({arguments.begin() + 1, arguments.end()});
    }
    names.push_back(name);
  }
  return refusal("command line: unknown command ", excerpt(arguments.front()), ".\n  Did you mean ",
                 nearest_words(arguments.front(), names, 1).front(), "? Try lockstep --help.");
}

}  // namespace

int run_commands(int count, char** values, const char* tools) noexcept {
  set_fallback_tools_folder(tools);
  return run_main(count, values, dispatch);
}

}  // namespace lockstep

#include "compiler/parity.h"

#include "compiler/compile.h"
#include "compiler/pages/page.h"
#include "compiler/pages/runs_page.h"
#include "compiler/planner/planner.h"
#include "models/manual/manual_program.h"
#include "runtime/checkpoint/output_folder.h"
#include "runtime/job/key_table.h"
#include "runtime/job/model_source.h"
#include "runtime/report/comparison.h"
#include "runtime/report/run_folder.h"
#include "runtime/transport/processes.h"

namespace lockstep {
namespace {

struct Contestant {
  std::string label;
  Program program;
};

absl::StatusOr<Contestant> prepare(const OutputKeys& job, const std::string& label, Json changes,
                                   const CompileOptions& options) {
  changes.update({{"output_dir", (output_folder(job) / label).string()},
                  {"tensor_digests", true},
                  {"logging_steps", 1},
                  {"report_to", nullptr},
                  {"resume_from_checkpoint", false}});
  if (!job.logging_dir.empty()) {
    changes["logging_dir"] = (std::filesystem::path(job.logging_dir) / label).string();
  }
  ASSIGN_OR_RETURN(const Job changed, changed_job(job, changes));
  ASSIGN_OR_RETURN(Program program, make_program(changed, options));
  return Contestant{label, std::move(program)};
}

// A key that the baseline kept could change its bits as well, and the fault would not show.
Json without_layout(const Layout& layout) {
  Json changes = {
      {"engine", "auto"}, {"memory_limit", nullptr}, {"global_batch_size", layout.global_batch()}};
  for (const std::string& key : layout_key_names()) {
    changes[key] = nullptr;
  }
  return changes;
}

// All are prepared before any runs, so that a refusal comes before any training.
absl::StatusOr<std::vector<Contestant>> prepare_all(
    const KeyGroups<ModelKeys, LossKeys, LayoutKeys, NumericsKeys, OutputKeys>& job,
    std::ostream& log) {
  ASSIGN_OR_RETURN(const Contestant compiled,
                   prepare(job, "compiled", {{"engine", "auto"}}, {log}));
  std::vector<Contestant> contestants;
  ASSIGN_OR_RETURN(const JsonDocument config, read_model_config(job));
  if (const std::string reason = manual::missing_support(job, config); reason.empty()) {
    // The limit is one for the compiled plan, which the manual trainer may need more than.
    ASSIGN_OR_RETURN(
        contestants.emplace_back(),
        prepare(job, "manual", {{"engine", "manual"}, {"memory_limit", nullptr}}, {log}));
  } else {
    log << "The manual trainer is left out: " << reason << ". Comparing with one device alone.\n";
  }
  contestants.push_back(compiled);
  ASSIGN_OR_RETURN(contestants.emplace_back(),
                   prepare(job, "one-device", without_layout(compiled.program.layout),
                           {.remarks = log, .is_plain = true}));
  return contestants;
}

}  // namespace

absl::Status announce(const absl::StatusOr<std::string>& verdict, std::span<const FinishedRun> runs,
                      std::ostream& log, const std::filesystem::path& report) {
  const std::string text = verdict.ok() ? *verdict : std::string(verdict.status().message());
  log << (verdict.ok() ? text + "\n" : "");
  absl::Status status = verdict.status();
  status.Update(report.empty() ? absl::OkStatus() : write_report(report, runs_page(runs, text)));
  return status;
}

absl::Status check_parity(const Job& job, const TrainingOptions& options,
                          const std::filesystem::path& report) {
  if (Processes::current().count() > 1) {
    return refusal(
        "parity also trains on one device, which a launcher's processes cannot.\n"
        "  Start it without the launcher, or train with it and use `lockstep compare`.");
  }
  if (!job.is_exact()) {
    options.log << "note: under fast numerics, layouts are not expected to agree.\n";
  }
  ASSIGN_OR_RETURN(const Job settled, planner::settle(job, true, options.log));
  ASSIGN_OR_RETURN(const std::vector<Contestant> contestants, prepare_all(settled, options.log));
  std::vector<FinishedRun> runs;
  for (const auto& [label, program] : contestants) {
    options.log << "Running " << label << ":\n" << std::flush;
    TrainingOptions own = options;
    own.before_update = label == "compiled" ? options.before_update : nullptr;
    own.logs_steps = false;  // The table at the end has them.
    RETURN_IF_ERROR(train(program, own));
    ASSIGN_OR_RETURN(runs.emplace_back(), FinishedRun::read(label, output_folder(program.job)));
  }
  return announce(compare_runs(runs, options.log), runs, options.log, report);
}

}  // namespace lockstep

#include "runtime/checkpoint/resumed_data.h"

#include "runtime/checkpoint/checkpoint_folder.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// Of a checkpoint's identity.
constexpr char kRulesKey[] = "text_rules";
constexpr char kDateKey[] = "template_date";

absl::StatusOr<JobData> load_by_version_1(const Program& program, std::ostream& progress) {
  ASSIGN_OR_RETURN(JobData data, load_job_data(program, progress, [](DataOptions& options) {
                     options.text.rules = 1;
                   }));
  if (std::ranges::any_of(data.text_facts(), &TextFacts::has_text)) {
    data.report +=
        "note: this run began with an earlier release, so its text becomes the tokens that it did "
        "there, without the model's chat template. A new run follows today's rules.\n";
  }
  return data;
}

}  // namespace

absl::StatusOr<JobData> load_resumed_data(const Program& program,
                                          const std::vector<fs::path>& checkpoints,
                                          std::ostream& progress) {
  const std::optional<RunState> saved = read_first_state(checkpoints);
  if (saved && !saved->identity.contains(kRulesKey)) {
    // Data that those rules refuse is not that run's, which the comparison with it will say.
    if (absl::StatusOr<JobData> data = load_by_version_1(program, progress); data.ok()) {
      return data;
    }
  }
  return load_job_data(program, progress, [&](DataOptions& options) {
    if (saved && saved->identity.contains(kDateKey) && program.job.chat_template_date.empty()) {
      options.text.date = saved->identity.at(kDateKey);
    }
  });
}

void record_text_rules(const JobData& data, RunState& state) {
  // Version 1 wrote no such key.
  if (data.options.text.rules == kTextRules) {
    state.identity[kRulesKey] = absl::StrCat(kTextRules);
  }
  if (std::ranges::any_of(data.text_facts(), &TextFacts::is_dated)) {
    state.identity[kDateKey] = data.options.text.date;
  }
}

}  // namespace lockstep

#include "runtime/sources/job_data.h"

#include "runtime/sources/job_corpus.h"
#include "runtime/sources/job_text.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

struct Use {
  DataPart part;
  bool is_wanted;
  const char* name;
  std::unique_ptr<Dataset>& dataset;
};

absl::Status load_rows(const KeyGroups<DataKeys, RunKeys>& job, const DataOptions& options,
                       const Use& use, JobData& data) {
  ASSIGN_OR_RETURN(const RowSource source, find_rows(job, use.part));
  data.files.insert(data.files.end(), source.files.begin(), source.files.end());
  if (job.row_form == RowForm::kGroups) {
    ASSIGN_OR_RETURN(use.dataset, load_prompt_dataset(source, options));
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(use.dataset, job.row_form == RowForm::kPairs
                                    ? load_preference_dataset(source, options)
                                    : load_instruction_dataset(source, options));
  return absl::OkStatus();
}

// The training corpus gives all three parts, and a part's own source then takes its place.
absl::Status load_windows(const KeyGroups<DataKeys, RunKeys>& job, const DataOptions& options,
                          const Use& use, JobData& data) {
  ASSIGN_OR_RETURN(const std::vector<CorpusSource> sources, find_corpus_sources(job, use.part));
  for (const CorpusSource& source : sources) {
    const std::vector<fs::path> files = source.rows ? source.rows->files : std::vector{source.path};
    data.files.insert(data.files.end(), files.begin(), files.end());
  }
  if (sources.empty()) {
    return absl::OkStatus();
  }
  if (options.observe && sources.size() > 1) {
    return refusal(job.settings.cite("input_dir"), " is a blend, which one file cannot hold.\n  ",
                   "Prepare each source by itself, and blend the files.");
  }
  if (use.part != DataPart::kTrain) {
    ASSIGN_OR_RETURN(CorpusSplits whole, load_corpus(sources, {1, 0, 0}, options));
    use.dataset = std::move(whole.train);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const auto shares, parse_split(job));
  ASSIGN_OR_RETURN(CorpusSplits splits, load_corpus(sources, shares, options));
  if (job.do_train && splits.train->size() == 0) {
    return refusal(sources.front().path.string(), ": its training split has no window of ",
                   options.row_length + 1,
                   " tokens.\n  Add text, lower max_seq_length, or change split.");
  }
  data.train = std::move(splits.train);
  data.evaluation = std::move(splits.evaluation);
  data.test = std::move(splits.test);
  return absl::OkStatus();
}

absl::Status load_part(const KeyGroups<DataKeys, RunKeys>& job, const ObserverOfPart& observers,
                       const Use& use, JobData& data) {
  DataOptions options = data.options;
  options.observe = observers ? observers(use.part) : nullptr;
  const bool is_corpus = job.row_form == RowForm::kWindows;
  if (use.is_wanted || (is_corpus && use.part == DataPart::kTrain)) {
    RETURN_IF_ERROR((is_corpus ? load_windows : load_rows)(job, options, use, data));
  }
  if (use.is_wanted && use.dataset->size() > 0) {
    absl::StrAppend(&data.report, use.dataset->report(), "\n");
    return absl::OkStatus();
  }
  if (use.is_wanted) {
    absl::StrAppend(&data.report, "warning: the ", use.name, " data has no whole window, so it is ",
                    "not evaluated. Give it a larger share of split.\n");
  }
  use.dataset = nullptr;
  return absl::OkStatus();
}

absl::Status load_parts(const KeyGroups<DataKeys, RunKeys>& job, const ObserverOfPart& observers,
                        JobData& data) {
  for (const Use& use : {Use{DataPart::kTrain, job.do_train, "train", data.train},
                         Use{DataPart::kEvaluation, job.do_eval, "dev", data.evaluation},
                         Use{DataPart::kTest, job.do_predict, "test", data.test}}) {
    RETURN_IF_ERROR(load_part(job, observers, use, data));
  }
  if (!data.evaluation && (job.load_best_model_at_end || (!data.train && !data.test))) {
    return refusal(job.settings.cite("split"),
                   " leaves no whole window to evaluate on.\n  Give the evaluation a larger share, "
                   "or set dev_dataset_path.");
  }
  if (!job.input_dir.empty() && !reads_input_dir(job)) {
    data.report += "note: input_dir is not read, as the job has other training data.\n";
  }
  absl::StrAppend(&data.report, "The first example, with + before what is labelled:\n",
                  data.text_facts().front().first_example);
  return absl::OkStatus();
}

absl::StatusOr<JobData> load(const Program& program, const ObserverOfPart& observers,
                             std::ostream& progress, absl::FunctionRef<void(DataOptions&)> adjust) {
  JobData data;
  ASSIGN_OR_RETURN(data.options, data_options_of(program, data.report));
  data.options.show_progress = [&](const std::string& line) {
    progress << line << '\n' << std::flush;
  };
  adjust(data.options);
  RETURN_IF_ERROR(load_parts(program.job, observers, data));
  return data;
}

}  // namespace

std::vector<TextFacts> JobData::text_facts() const {
  std::vector<TextFacts> facts;
  for (const Dataset* part : {train.get(), evaluation.get(), test.get()}) {
    if (part != nullptr) {
      facts.push_back(part->text_facts());
    }
  }
  return facts;
}

absl::StatusOr<JobData> load_job_data(const Program& program, std::ostream& progress,
                                      int64_t most_records) {
  return load(program, nullptr, progress,
              [&](DataOptions& options) { options.most_records = most_records; });
}

absl::StatusOr<JobData> load_job_data(const Program& program, const ObserverOfPart& observers,
                                      std::ostream& progress) {
  return load(program, observers, progress, [](DataOptions& /*options*/) {});
}

absl::StatusOr<JobData> load_job_data(const Program& program, std::ostream& progress,
                                      absl::FunctionRef<void(DataOptions&)> adjust) {
  return load(program, nullptr, progress, adjust);
}

}  // namespace lockstep

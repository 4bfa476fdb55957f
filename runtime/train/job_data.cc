#include "runtime/train/job_data.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

#include "runtime/job/model_source.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<fs::path> find_path(const Job& job, const char* key, const std::string& path) {
  if (std::optional<fs::path> found = find_input(job, path)) {
    return *std::move(found);
  }
  return refusal(job.settings.cite(key), " does not exist. ", describe_search(job),
                 "\n  Correct the path, or put the file there.");
}

// By the part's own key, or else as `stem`.json in the folder dataset_name_or_path.
absl::StatusOr<fs::path> find_rows(const Job& job, const char* key, const std::string& path,
                                   const std::string& stem) {
  if (!path.empty()) {
    return find_path(job, key, path);
  }
  if (job.dataset_name_or_path.empty()) {
    return refusal(job.settings.cite(key), " is missing.\n  Set it to a file of rows.");
  }
  ASSIGN_OR_RETURN(fs::path place,
                   find_path(job, "dataset_name_or_path", job.dataset_name_or_path));
  std::error_code ignored;
  if (stem == "train" && !fs::is_directory(place, ignored)) {
    return place;
  }
  for (const char* ending : {".json", ".jsonl", ".json.gz", ".jsonl.gz"}) {
    if (fs::exists(place / (stem + ending), ignored)) {
      return place / (stem + ending);
    }
  }
  return refusal(job.settings.cite("dataset_name_or_path"), " has no ", stem,
                 ".json.\n  Put one in that folder, or set ", key, ".");
}

// A prefix names no file itself.
absl::StatusOr<fs::path> find_corpus(const Job& job, const std::string& path) {
  if (std::optional<fs::path> index = find_input(job, path + ".idx");
      index && !find_input(job, path)) {
    return *std::move(index);
  }
  return find_path(job, "input_dir", path);
}

absl::StatusOr<std::vector<CorpusSource>> find_sources(const Job& job) {
  std::vector<CorpusSource> sources;
  const std::vector<std::string> words =
      absl::StrSplit(job.input_dir, absl::ByAnyChar(" \t\n"), absl::SkipEmpty());
  if (words.empty() || !job.train_dataset_path.empty()) {
    const bool has_other = !job.train_dataset_path.empty() || !job.dataset_name_or_path.empty();
    ASSIGN_OR_RETURN(sources.emplace_back().path,
                     find_rows(job, has_other ? "train_dataset_path" : "input_dir",
                               job.train_dataset_path, "train"));
    return sources;
  }
  if (double first = 0;
      words.size() == 1 || find_input(job, job.input_dir) || !absl::SimpleAtod(words[0], &first)) {
    ASSIGN_OR_RETURN(sources.emplace_back().path, find_corpus(job, job.input_dir));
    return sources;
  }
  for (size_t index = 0; index < words.size(); index += 2) {
    CorpusSource& source = sources.emplace_back();
    if (index + 1 == words.size() || !absl::SimpleAtod(words[index], &source.weight) ||
        !std::isfinite(source.weight) || source.weight <= 0) {
      return refusal(
          job.settings.cite("input_dir"), " is not a blend, at ", excerpt(words[index]),
          ".\n  Write a positive weight before each prefix, as in \"0.7 web 0.3 books\".");
    }
    ASSIGN_OR_RETURN(source.path, find_corpus(job, words[index + 1]));
  }
  return sources;
}

absl::StatusOr<std::array<double, 3>> parse_split(const Job& job) {
  const std::vector<std::string> words = absl::StrSplit(job.split, absl::ByAnyChar(",/"));
  std::array<double, 3> shares{};
  bool is_sound = words.size() <= shares.size();
  for (size_t index = 0; is_sound && index < words.size(); ++index) {
    is_sound = absl::SimpleAtod(words[index], &shares[index]) && shares[index] >= 0;
  }
  if (!is_sound || !std::isnormal(shares[0] + shares[1] + shares[2])) {
    return refusal(job.settings.cite("split"),
                   " cannot be used.\n  Give up to three shares, as in \"949,50,1\".");
  }
  return shares;
}

struct Use {
  bool is_wanted;
  const char* key;
  const std::string& path;
  const char* stem;
  std::unique_ptr<Dataset>& dataset;
};

absl::Status load_file(const Job& job, const DataOptions& options, const Use& use, JobData& data) {
  ASSIGN_OR_RETURN(const fs::path file, find_rows(job, use.key, use.path, use.stem));
  data.files.push_back(file);
  if (job.task == "pretrain") {
    ASSIGN_OR_RETURN(CorpusSplits whole, load_corpus({{file}}, {1, 0, 0}, options));
    use.dataset = std::move(whole.train);
    return absl::OkStatus();
  }
  const auto load = job.task == "dpo" ? load_preference_dataset : load_instruction_dataset;
  ASSIGN_OR_RETURN(use.dataset, load(file, options));
  return absl::OkStatus();
}

absl::Status load_splits(const Job& job, const DataOptions& options, JobData& data) {
  ASSIGN_OR_RETURN(const std::vector<CorpusSource> sources, find_sources(job));
  ASSIGN_OR_RETURN(const auto shares, parse_split(job));
  ASSIGN_OR_RETURN(CorpusSplits splits, load_corpus(sources, shares, options));
  if (job.do_train && splits.train->size() == 0) {
    return refusal(sources.front().path.string(), ": its training split has no window of ",
                   job.max_seq_len + 1,
                   " tokens.\n  Add text, lower max_seq_length, or change split.");
  }
  std::ranges::transform(sources, std::back_inserter(data.files), &CorpusSource::path);
  data.train = std::move(splits.train);
  data.evaluation = std::move(splits.evaluation);
  data.test = std::move(splits.test);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<JobData> load_job_data(const Program& program, std::ostream& progress,
                                      int64_t most_records) {
  const Job& job = program.job;
  const Packing packed = job.greedy_zero_padding ? Packing::kGreedy : Packing::kInOrder;
  const DataOptions options = {
      .find_tokenizer = [&] { return find_model(job, ModelPart::kTokenizer); },
      .model_type = program.model_config.value("model_type", ""),
      .chat_template = job.chat_template,
      .vocabulary_size = program.vocabulary,
      .row_length = job.max_seq_len,
      .prompt_limit = job.max_prompt_len,
      .packing = job.zero_padding ? packed : Packing::kNone,
      .show_progress = [&](const std::string& line) { progress << line << '\n'
                                                               << std::flush; },
      .most_records = most_records};
  JobData data;
  const bool is_corpus = job.task == "pretrain";
  RETURN_IF_ERROR(is_corpus ? load_splits(job, options, data) : absl::OkStatus());
  for (const Use& use :
       {Use{job.do_train, "train_dataset_path", job.train_dataset_path, "train", data.train},
        Use{job.do_eval, "dev_dataset_path", job.dev_dataset_path, "dev", data.evaluation},
        Use{job.do_predict, "test_dataset_path", job.test_dataset_path, "test", data.test}}) {
    if (!use.is_wanted) {
      use.dataset = nullptr;
      continue;
    }
    if (!is_corpus || (&use.dataset != &data.train && !use.path.empty())) {
      RETURN_IF_ERROR(load_file(job, options, use, data));
    }
    if (use.dataset->size() == 0) {
      absl::StrAppend(&data.report, "warning: the ", use.stem,
                      " data has no whole window, so it is ",
                      "not evaluated. Give it a larger share of split.\n");
      use.dataset = nullptr;
    } else {
      absl::StrAppend(&data.report, use.dataset->report(), "\n");
    }
  }
  if (!data.evaluation && (job.load_best_model_at_end || (!data.train && !data.test))) {
    return refusal(job.settings.cite("split"),
                   " leaves no whole window to evaluate on.\n  Give the evaluation a larger share, "
                   "or set dev_dataset_path.");
  }
  if (!job.input_dir.empty() && (!is_corpus || !job.train_dataset_path.empty())) {
    data.report += "note: input_dir is not read, as the job has other training data.\n";
  }
  return data;
}

}  // namespace lockstep

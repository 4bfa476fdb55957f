#include "runtime/sources/job_corpus.h"

#include <cmath>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

using Sources = std::vector<CorpusSource>;

// A prefix names no file itself.
absl::StatusOr<fs::path> find_corpus(const GivenKeys& job, const std::string& path) {
  if (std::optional<fs::path> index = find_input(job, path + ".idx");
      index && !find_input(job, path)) {
    return *std::move(index);
  }
  return find_path(job, "input_dir", path);
}

absl::StatusOr<Sources> read_input_dir(const DataKeys& job) {
  Sources sources;
  const std::vector<std::string> words =
      absl::StrSplit(job.input_dir, absl::ByAnyChar(" \t\n"), absl::SkipEmpty());
  if (words.empty()) {
    return refusal(job.settings.cite("input_dir"), " is missing.\n  Set it to a corpus.");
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

absl::StatusOr<Sources> find_as_rows(const DataKeys& job, DataPart part) {
  ASSIGN_OR_RETURN(RowSource rows, find_rows(job, part));
  return Sources{{.path = rows.name, .rows = std::move(rows)}};
}

// Such a key may name any form of corpus, and not only rows.
absl::StatusOr<Sources> find_by_path(const GivenKeys& job, const char* key,
                                     const std::string& path) {
  ASSIGN_OR_RETURN(const fs::path found, find_path(job, key, path));
  return Sources{{.path = found}};
}

absl::StatusOr<Sources> find_training_sources(const DataKeys& job) {
  const bool draws_rows = job.max_samples > 0 || job.val_size > 0;
  if (reads_input_dir(job) && draws_rows) {
    return refusal(job.settings.cite(job.max_samples > 0 ? "max_samples" : "val_size"),
                   " does not apply to input_dir.\n  Use split, or name the rows by dataset_name.");
  }
  if (reads_input_dir(job)) {
    return read_input_dir(job);
  }
  if (draws_rows || !job.dataset_name.empty() || !job.dataset.empty()) {
    return find_as_rows(job, DataPart::kTrain);
  }
  if (!job.train_dataset_path.empty()) {
    return find_by_path(job, "train_dataset_path", job.train_dataset_path);
  }
  ASSIGN_OR_RETURN(Sources sources,
                   find_by_path(job, "dataset_name_or_path", job.dataset_name_or_path));
  std::error_code ignored;
  return fs::is_directory(sources.front().path, ignored) ? find_as_rows(job, DataPart::kTrain)
                                                         : sources;
}

}  // namespace

bool reads_input_dir(const DataKeys& job) {
  return job.row_form == RowForm::kWindows && job.train_dataset_path.empty() &&
         job.dataset_name.empty() && job.dataset.empty() &&
         (!job.input_dir.empty() || job.dataset_name_or_path.empty());
}

absl::StatusOr<Sources> find_corpus_sources(const DataKeys& job, DataPart part) {
  if (part == DataPart::kTrain) {
    return find_training_sources(job);
  }
  const bool is_test = part == DataPart::kTest;
  if (const std::string& path = is_test ? job.test_dataset_path : job.dev_dataset_path;
      !path.empty()) {
    return find_by_path(job, is_test ? "test_dataset_path" : "dev_dataset_path", path);
  }
  const bool has_rows = !job.eval_dataset.empty() ||
                        (!is_test && (job.val_size > 0 || !job.dataset_test_split.empty()));
  return has_rows ? find_as_rows(job, part) : Sources();
}

absl::StatusOr<std::array<double, 3>> parse_split(const DataKeys& job) {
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

}  // namespace lockstep

#include "runtime/train/job_rows.h"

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
absl::StatusOr<fs::path> find_file(const Job& job, const char* key, const std::string& path,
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

}  // namespace

absl::StatusOr<RowSource> find_rows(const Job& job, DataPart part) {
  ASSIGN_OR_RETURN(const fs::path file,
                   part == DataPart::kTrain
                       ? find_file(job, "train_dataset_path", job.train_dataset_path, "train")
                   : part == DataPart::kEvaluation
                       ? find_file(job, "dev_dataset_path", job.dev_dataset_path, "dev")
                       : find_file(job, "test_dataset_path", job.test_dataset_path, "test"));
  return source_of_file(file);
}

}  // namespace lockstep

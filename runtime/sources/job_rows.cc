#include "runtime/sources/job_rows.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"

#include "runtime/data/row_files.h"
#include "runtime/io/hub.h"
#include "runtime/sources/dataset_card.h"
#include "runtime/sources/dataset_info.h"
#include "runtime/sources/dataset_splits.h"
#include "runtime/sources/hub_dataset.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// How the keys of a job speak of one part of its data.
struct PartKeys {
  const char* path_key;
  const std::string& path;
  const char* stem;  // Of its file in the folder dataset_name_or_path.
  std::vector<std::string> splits;
  const char* splits_key;  // To end the advice "Set ...".
};

PartKeys keys_of(const DataKeys& job, DataPart part) {
  if (part == DataPart::kTrain) {
    return {"train_dataset_path",
            job.train_dataset_path,
            "train",
            {job.dataset_train_split},
            "dataset_train_split to one of them"};
  }
  if (part == DataPart::kTest) {
    return {"test_dataset_path", job.test_dataset_path, "test", {"test"}, "test_dataset_path"};
  }
  return {"dev_dataset_path", job.dev_dataset_path, "dev",
          job.dataset_test_split.empty() ? std::vector<std::string>{"dev", "validation", "test"}
                                         : std::vector{job.dataset_test_split},
          "dataset_test_split to one of them, or dev_dataset_path, or val_size"};
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

absl::Status allow_one_of(const GivenKeys& job,
                          const std::vector<std::pair<const char*, bool>>& keys,
                          const char* purpose) {
  const char* first = nullptr;
  for (const auto& [key, is_given] : keys) {
    if (is_given && first != nullptr) {
      return refusal(job.settings.cite(key), " says which rows to ", purpose, ", and so does ",
                     job.settings.cite(first), ".\n  Remove one of them.");
    }
    first = is_given ? key : first;
  }
  return absl::OkStatus();
}

absl::Status check_keys(const DataKeys& job) {
  // These two go together: the folder has what the path leaves open.
  const char* older_key =
      job.train_dataset_path.empty() ? "dataset_name_or_path" : "train_dataset_path";
  RETURN_IF_ERROR(allow_one_of(
      job,
      {{older_key, !job.train_dataset_path.empty() || !job.dataset_name_or_path.empty()},
       {"dataset_name", !job.dataset_name.empty()},
       {"dataset", !job.dataset.empty()}},
      "train on"));
  // "test" is TRL's default, which a job may spell out and not mean.
  const bool names_split = !job.dataset_test_split.empty() && job.dataset_test_split != "test";
  RETURN_IF_ERROR(allow_one_of(job,
                               {{"dev_dataset_path", !job.dev_dataset_path.empty()},
                                {"eval_dataset", !job.eval_dataset.empty()},
                                {"val_size", job.val_size > 0},
                                {"dataset_test_split", names_split}},
                               "evaluate on"));
  for (const auto& [key, is_given] :
       {std::pair{"dataset_config", !job.dataset_config.empty()},
        std::pair{"dataset_train_split", job.dataset_train_split != "train"},
        std::pair{"dataset_test_split", names_split}}) {
    if (is_given && !job.dataset.empty()) {
      return refusal(job.settings.cite(key), " does not apply to ", job.settings.cite("dataset"),
                     ".\n  Remove it, and give subset or split in dataset_info.json.");
    }
  }
  return absl::OkStatus();
}

RowSource source_of_split(const std::string& name, const fs::path& folder, const Split& split) {
  RowSource source = {.name = absl::StrCat(name, " (", split.name, ")")};
  for (const std::string& file : split.files) {
    source.files.push_back(folder / file);
  }
  return source;
}

absl::StatusOr<RowSource> find_at(const fs::path& place, const SplitRequest& request) {
  if (is_folder(place)) {
    ASSIGN_OR_RETURN(const Split split, find_local_split(place, request));
    return source_of_split(place.string(), place, split);
  }
  RETURN_IF_ERROR(check_that_no_config_is_named(request));
  if (!request.takes_unsplit) {
    return refusal(request.origin, " is one file, so it has no split ",
                   excerpt(request.names.front()), ".\n  ",
                   "Name a folder of splits instead, or give the other rows by dev_dataset_path, "
                   "test_dataset_path or val_size.");
  }
  return source_of_file(place);
}

absl::StatusOr<RowSource> find_on_hub(const std::string& name, const SplitRequest& request) {
  if (!is_hub_name(name)) {
    return refusal(request.origin, " does not name a data set of the hub.\n  Write it as ",
                   "\"owner/name\".");
  }
  ASSIGN_OR_RETURN(const FetchedSplit fetched, fetch_split(name, request));
  return source_of_split(name, fetched.folder, fetched.split);
}

// PaddleNLP's folder has train.json and dev.json, and whatever else it holds is not read.
std::optional<fs::path> find_by_stem(const fs::path& folder, const std::string& stem) {
  for (const char* ending : {".json", ".jsonl", ".json.gz", ".jsonl.gz"}) {
    if (std::error_code ignored; fs::exists(folder / (stem + ending), ignored)) {
      return folder / (stem + ending);
    }
  }
  return std::nullopt;
}

absl::StatusOr<RowSource> find_by_paths(const DataKeys& job, DataPart part) {
  const PartKeys keys = keys_of(job, part);
  const bool is_train = part == DataPart::kTrain;
  const bool names_split = is_train ? job.dataset_train_split != "train"
                                    : part == DataPart::kEvaluation && keys.splits.size() == 1;
  SplitRequest request = {.config = job.dataset_config,
                          .config_key = "dataset_config",
                          .names = keys.splits,
                          .names_key = keys.splits_key,
                          .takes_unsplit = is_train && !names_split};
  if (!keys.path.empty()) {
    ASSIGN_OR_RETURN(const fs::path place, find_path(job, keys.path_key, keys.path));
    request.origin = job.settings.cite(keys.path_key);
    request.takes_unsplit |= !is_train;
    request.config = is_train ? request.config : "";
    return find_at(place, request);
  }
  if (!job.dataset_name.empty()) {
    request.origin = job.settings.cite("dataset_name");
    if (!find_input(job, job.dataset_name) && is_hub_name(job.dataset_name) &&
        format_by_name(job.dataset_name) == RowFormat::kUnknown) {
      return find_on_hub(job.dataset_name, request);
    }
    ASSIGN_OR_RETURN(const fs::path place, find_path(job, "dataset_name", job.dataset_name));
    return find_at(place, request);
  }
  if (job.dataset_name_or_path.empty()) {
    return refusal(job.settings.cite(keys.path_key), " is missing.\n  Set it to a file of rows",
                   job.dataset.empty() || is_train ? "." : ", or set eval_dataset.");
  }
  ASSIGN_OR_RETURN(const fs::path place,
                   find_path(job, "dataset_name_or_path", job.dataset_name_or_path));
  request.origin = job.settings.cite("dataset_name_or_path");
  const std::optional<fs::path> file = find_by_stem(place, keys.stem);
  if (file && !names_split && request.config.empty()) {
    return source_of_file(*file);
  }
  // PaddleNLP's test.json is for predictions, and a lone dev.json is not to be trained on.
  if (!names_split && !is_saved_dataset(place)) {
    request.names = {keys.stem};
    request.names_key = keys.path_key;
  }
  return find_at(place, request);
}

absl::StatusOr<RowSource> find_entry_files(const DatasetEntry& entry, const fs::path& folder) {
  const SplitRequest request = {.origin = entry.renaming.origin,
                                .config = entry.subset,
                                .config_key = "its subset",
                                .subfolder = entry.folder,
                                .names = {entry.split},
                                .names_key = "its split to one of them",
                                .takes_unsplit = entry.split == "train"};
  if (!entry.hub_name.empty()) {
    return find_on_hub(entry.hub_name, request);
  }
  const fs::path place = folder / entry.file_name;
  if (std::error_code ignored; !fs::exists(place, ignored)) {
    return refusal(request.origin, " names ", excerpt(place.string()),
                   ", which does not exist.\n  Correct its file_name, or put the file there.");
  }
  if (!is_folder(place) || is_saved_dataset(place) || !request.takes_unsplit) {
    return find_at(place, request);
  }
  // LLaMA-Factory joins all files of a folder, whatever they are called.
  ASSIGN_OR_RETURN(std::vector<std::string> files, list_files(place));
  std::erase_if(files, std::not_fn(is_data_file));
  return files.empty() ? find_at(place, request)
                       : source_of_split(place.string(), place, {"all files", files});
}

absl::StatusOr<JsonDocument> read_dataset_info(const DataKeys& job) {
  for (const char* name : {"dataset_info.json", "dataset_info.JSON"}) {
    if (const std::optional<fs::path> file = find_input(job, fs::path(job.dataset_dir) / name)) {
      return read_json_document(*file);
    }
  }
  return refusal(job.settings.cite(job.dataset.empty() ? "eval_dataset" : "dataset"), " needs ",
                 job.dataset_dir, "/dataset_info.json. ", describe_search(job),
                 "\n  Set dataset_dir to its folder, or name a file by dataset_name.");
}

absl::StatusOr<DatasetEntry> find_entry(const DataKeys& job, const char* key,
                                        const JsonDocument& info, const std::string& name) {
  if (!info.object.contains(name)) {
    return refusal(job.settings.cite(key), " names ", excerpt(name), ", which ", info.name,
                   " lacks.\n  Correct the name, or add an entry for it there.");
  }
  const std::string origin = absl::StrCat(info.place(name), ": ", excerpt(name));
  ASSIGN_OR_RETURN(DatasetEntry entry, parse_dataset_entry(info.object[name], origin,
                                                           job.row_form == RowForm::kWindows));
  if (job.settings.has("task") && entry.is_ranking != (job.row_form == RowForm::kPairs)) {
    return refusal(origin, entry.is_ranking ? " has" : " lacks", R"( "ranking": true, so it )",
                   "does not fit ", job.settings.cite("task"),
                   ".\n  DPO needs pairs, and only DPO takes them. Correct the task or the entry.");
  }
  return entry;
}

absl::StatusOr<RowSource> find_by_names(const DataKeys& job, const char* key,
                                        const std::string& names) {
  // LLaMA-Factory's word for names that are all the hub's.
  const bool is_online = job.dataset_dir == "ONLINE";
  JsonDocument info = {.name = job.settings.job_name, .object = Json::object()};
  if (!is_online) {
    ASSIGN_OR_RETURN(info, read_dataset_info(job));
  }
  RowSource source;
  for (const auto word : absl::StrSplit(names, ',', absl::SkipWhitespace())) {
    const std::string name(absl::StripAsciiWhitespace(word));
    if (is_online) {
      info.object[name] = {{"hf_hub_url", name}};
    }
    ASSIGN_OR_RETURN(const DatasetEntry entry, find_entry(job, key, info, name));
    ASSIGN_OR_RETURN(const RowSource found,
                     find_entry_files(entry, fs::path(info.name).parent_path()));
    absl::StrAppend(&source.name, source.sets.empty() ? "" : ", ", found.name);
    source.files.insert(source.files.end(), found.files.begin(), found.files.end());
    source.sets.push_back(
        {.file_count = found.files.size(), .renaming = entry.renaming, .samples = entry.samples});
  }
  if (source.sets.empty()) {
    return refusal(job.settings.cite(key), " names no data set.\n  Give a name from ", info.name,
                   ".");
  }
  return source;
}

absl::StatusOr<RowSource> find_all_rows(const DataKeys& job, DataPart part) {
  if (part == DataPart::kTrain && !job.dataset.empty()) {
    return find_by_names(job, "dataset", job.dataset);
  }
  // LLaMA-Factory also predicts on eval_dataset.
  if (part != DataPart::kTrain && !job.eval_dataset.empty() && keys_of(job, part).path.empty()) {
    return find_by_names(job, "eval_dataset", job.eval_dataset);
  }
  return find_by_paths(job, part);
}

}  // namespace

absl::StatusOr<fs::path> find_path(const GivenKeys& job, const char* key, const std::string& path) {
  if (std::optional<fs::path> found = find_input(job, path)) {
    return *std::move(found);
  }
  return refusal(job.settings.cite(key), " does not exist. ", describe_search(job),
                 "\n  Correct the path, or put the file there.");
}

absl::StatusOr<RowSource> find_rows(const DataKeys& job, DataPart part) {
  RETURN_IF_ERROR(check_keys(job));
  const bool is_held_out = job.val_size > 0 && part != DataPart::kTest;
  ASSIGN_OR_RETURN(RowSource source, find_all_rows(job, is_held_out ? DataPart::kTrain : part));
  source.seed = job.seed;
  source.text_field = job.dataset_text_field;
  if (job.max_samples > 0) {
    if (source.sets.empty()) {
      source.sets.push_back({.file_count = source.files.size()});
    }
    for (RowSet& set : source.sets) {
      set.most_rows = job.max_samples;
    }
  }
  if (is_held_out) {
    source.holdout = {.origin = job.settings.cite("val_size"),
                      .size = job.val_size,
                      .gives_held_rows = part == DataPart::kEvaluation};
    source.name += part == DataPart::kEvaluation ? " (val_size)" : "";
  }
  return source;
}

}  // namespace lockstep

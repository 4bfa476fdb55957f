#include "runtime/sources/dataset_splits.h"

#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include <fnmatch.h>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "runtime/data/row_files.h"
#include "runtime/io/file.h"
#include "runtime/sources/dataset_card.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

using Files = std::vector<std::string>;

constexpr size_t kMostFiles = 200'000;

struct Splits {
  std::map<std::string, Files> by_name;
  bool is_unsplit = false;  // Nothing names a split, so all files are "train".
};

// The split that a word in a path stands for, or nothing.
std::string split_of_word(const std::string& word) {
  static const std::map<std::string, std::string> kSplits = {
      {"train", "train"},      {"training", "train"}, {"validation", "validation"},
      {"valid", "validation"}, {"dev", "validation"}, {"val", "validation"},
      {"test", "test"},        {"testing", "test"},   {"eval", "test"},
      {"evaluation", "test"}};
  const auto found = kSplits.find(word);
  return found == kSplits.end() ? "" : found->second;
}

std::set<std::string> splits_in_words(const std::string& text) {
  std::set<std::string> names;
  for (const auto word : absl::StrSplit(text, absl::ByAnyChar("/-._ 0123456789"))) {
    names.insert(split_of_word(std::string(word)));
  }
  names.erase("");
  return names;
}

// The hub stores a split as data/NAME-00000-of-00002.parquet and so on.
std::set<std::string> split_of_shard(const fs::path& file) {
  constexpr const char* kShard = "data/*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*";
  if (fnmatch(kShard, file.c_str(), FNM_PATHNAME) != 0) {
    return {};
  }
  const std::string name = file.filename();
  return {name.substr(0, name.find('-'))};
}

// The first of three rules that finds any split decides.
Splits splits_by_name(const Files& files, const fs::path& base) {
  const std::array<std::function<std::set<std::string>(const fs::path&)>, 3> rules = {
      split_of_shard, [](const fs::path& file) { return splits_in_words(file.parent_path()); },
      [](const fs::path& file) { return splits_in_words(file.filename()); }};
  Splits splits;
  for (const auto& rule : rules) {
    for (const std::string& file : files) {
      for (const std::string& name : rule(fs::path(file).lexically_relative(base))) {
        splits.by_name[name].push_back(file);
      }
    }
    if (!splits.by_name.empty()) {
      return splits;
    }
  }
  return {.by_name = {{"train", files}}, .is_unsplit = true};
}

// As a shell's pattern, and `**` stands for any number of folders.
bool matches(const fs::path& pattern, const fs::path& file) {
  const Files names(file.begin(), file.end());
  // Whether the pattern so far can match so many of the names.
  std::vector<bool> reaches(names.size() + 1);
  reaches[0] = true;
  for (const fs::path& part : pattern) {
    std::vector<bool> next(reaches.size());
    for (size_t count = 0; count <= names.size(); ++count) {
      next[count] = part == "**" ? reaches[count] || (count > 0 && next[count - 1])
                                 : count > 0 && reaches[count - 1] &&
                                       fnmatch(part.c_str(), names[count - 1].c_str(), 0) == 0;
    }
    reaches = std::move(next);
  }
  return reaches.back();
}

Files files_matching(const Files& files, const fs::path& pattern) {
  const fs::path plain = pattern.lexically_normal();
  Files found;
  std::ranges::copy_if(files, std::back_inserter(found),
                       [&](const std::string& file) { return matches(plain, file); });
  return found;
}

absl::StatusOr<Split> choose_split(const Splits& splits, const SplitRequest& request) {
  if (splits.is_unsplit && request.takes_unsplit) {
    return Split{"train", splits.by_name.at("train")};
  }
  for (const std::string& name : request.names) {
    // The split of dev.json is "validation", which nobody need know.
    for (const std::string& spelling : {name, split_of_word(name)}) {
      if (splits.by_name.contains(spelling)) {
        return Split{spelling, splits.by_name.at(spelling)};
      }
    }
  }
  const auto quote = [](std::string* out, const std::string& name) { *out += excerpt(name); };
  const auto quote_key = [&](std::string* out, const auto& split) { quote(out, split.first); };
  return refusal(request.origin, " has no split ", absl::StrJoin(request.names, " or ", quote),
                 ". It has ", absl::StrJoin(splits.by_name, ", ", quote_key), ".\n  Set ",
                 request.names_key, ".");
}

absl::StatusOr<Split> choose_from_card(const Files& files, const fs::path& base,
                                       const CardConfig& config, const SplitRequest& request) {
  ASSIGN_OR_RETURN(Split split, choose_split({.by_name = config.patterns}, request));
  for (const std::string& pattern : std::exchange(split.files, {})) {
    const Files found = files_matching(files, base / pattern);
    if (found.empty()) {
      return refusal(request.origin, " has no data file ", excerpt((base / pattern).string()),
                     ", which its README.md lists for the split ", excerpt(split.name),
                     ".\n  Add the file, or correct `configs` there.");
    }
    split.files.insert(split.files.end(), found.begin(), found.end());
  }
  return split;
}

absl::StatusOr<Files> read_names(const fs::path& file, const char* key, const char* inner_key) {
  ASSIGN_OR_RETURN(const JsonDocument document, read_json_document(file));
  const Json& entries = member(document.object, key);
  Files names;
  for (const Json& entry : entries) {
    if (const Json& name = entry.is_object() ? member(entry, inner_key) : entry; name.is_string()) {
      names.push_back(name);
    }
  }
  // Long ago, a selection was saved as all rows and a list of those that count.
  if (names.empty() || names.size() != entries.size() ||
      !member(document.object, "_indices_data_files").empty()) {
    return refusal(document.place(key), ": this is not what save_to_disk() writes for a data set ",
                   "with rows.\n  Save it again with a recent version of `datasets`.");
  }
  return names;
}

absl::StatusOr<Split> find_saved_split(const fs::path& folder, const SplitRequest& request) {
  Splits splits = {.by_name = {{"train", {}}}, .is_unsplit = true};
  if (is_file(folder / "dataset_dict.json")) {
    ASSIGN_OR_RETURN(const Files names, read_names(folder / "dataset_dict.json", "splits", ""));
    splits = {};
    for (const std::string& name : names) {
      splits.by_name[name] = {};
    }
  }
  ASSIGN_OR_RETURN(Split split, choose_split(splits, request));
  const fs::path base = splits.is_unsplit ? "" : split.name;
  // Other Arrow files there are what map() and filter() have cached.
  ASSIGN_OR_RETURN(split.files,
                   read_names(folder / base / "state.json", "_data_files", "filename"));
  for (std::string& file : split.files) {
    file = base / file;
    if (!is_file(folder / file)) {
      return refusal(request.origin, " lacks ", excerpt(file),
                     ", which its state.json lists.\n  Copy or save the folder again.");
    }
  }
  return split;
}

}  // namespace

bool is_data_file(const fs::path& file) {
  static const std::set<fs::path> kOthers = {"config.json", "dataset_info.json",
                                             "dataset_infos.json", "dataset_dict.json"};
  const auto is_hidden = [](const fs::path& name) { return name.string().starts_with('.'); };
  const auto is_special = [](const fs::path& name) { return name.string().starts_with("__"); };
  return format_by_name(file) != RowFormat::kUnknown && !kOthers.contains(file.filename()) &&
         std::ranges::none_of(file, is_hidden) &&
         std::ranges::none_of(file.parent_path(), is_special);
}

bool is_saved_dataset(const fs::path& folder) {
  return is_file(folder / "dataset_dict.json") ||
         (is_file(folder / "state.json") && is_file(folder / "dataset_info.json"));
}

absl::StatusOr<Files> list_files(const fs::path& folder) {
  Files files;
  std::error_code error;
  std::error_code ignored;
  size_t seen = 0;
  for (fs::recursive_directory_iterator entry(
           folder, fs::directory_options::follow_directory_symlink, error);
       !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    if (++seen > kMostFiles) {
      return refusal(folder.string(), ": holds more than ", kMostFiles,
                     " files.\n  Name the folder of the data itself.");
    }
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (!entry->is_directory(ignored)) {
      files.push_back(entry->path().lexically_relative(folder));
    }
  }
  if (error) {
    return refusal(folder.string(), ": cannot be listed: ", error.message(),
                   ".\n  Check the permissions of it and the folders in it.");
  }
  std::ranges::sort(files);
  return files;
}

absl::StatusOr<Split> find_split(const fs::path& folder, const Files& files,
                                 const SplitRequest& request) {
  // A subfolder takes the place of the card, as `data_dir` does in load_dataset().
  CardConfig config = {.folder = request.subfolder};
  if (request.subfolder.empty()) {
    ASSIGN_OR_RETURN(config, read_card_config(folder / "README.md", request));
  }
  const fs::path base = fs::path(config.folder).lexically_normal();
  Files data = files_matching(files, base / "**");
  std::erase_if(data, std::not_fn(is_data_file));
  std::ranges::sort(data);
  if (data.empty()) {
    return refusal(request.origin, " has no data files",
                   base.empty() ? "" : " in " + excerpt(base.string()),
                   ".\n  Save the rows as .jsonl, .json, .parquet, .arrow, .csv, .tsv or .txt. A ",
                   "loading script is never run.");
  }
  return config.patterns.empty() ? choose_split(splits_by_name(data, base), request)
                                 : choose_from_card(data, base, config, request);
}

absl::StatusOr<Split> find_local_split(const fs::path& folder, const SplitRequest& request) {
  if (is_saved_dataset(folder)) {
    RETURN_IF_ERROR(check_that_no_config_is_named(request));
    return find_saved_split(folder, request);
  }
  ASSIGN_OR_RETURN(const Files files, list_files(folder));
  ASSIGN_OR_RETURN(Split split, find_split(folder, files, request));
  const auto other = std::ranges::adjacent_find(split.files, std::not_equal_to(), format_by_name);
  if (other != split.files.end()) {
    return refusal(request.origin, " has files of two formats in one split: ", excerpt(other[0]),
                   " and ", excerpt(other[1]),
                   ".\n  One may be a copy of the other. Name a file, or move one away.");
  }
  return split;
}

}  // namespace lockstep

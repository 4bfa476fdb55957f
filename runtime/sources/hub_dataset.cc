#include "runtime/sources/hub_dataset.h"

#include <algorithm>
#include <map>
#include <memory>

#include "absl/strings/numbers.h"

#include "runtime/data/row_files.h"
#include "runtime/io/file.h"
#include "runtime/io/hub_cache.h"
#include "runtime/io/json.h"
#include "runtime/python/worker.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

using Files = std::vector<std::string>;

bool stays_inside(const fs::path& file) {
  return file.is_relative() && std::ranges::count(file, fs::path("..")) == 0;
}

// A repository often has the same rows in two formats, and `datasets` reads the more common.
void keep_commonest_format(Files& files) {
  std::map<RowFormat, int64_t> counts;
  for (const std::string& file : files) {
    ++counts[format_by_name(file)];
  }
  const RowFormat commonest =
      std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first;
  std::erase_if(files, [&](const std::string& file) { return format_by_name(file) != commonest; });
}

// The shards that the names of `files` promise, as NAME-00000-of-00002.parquet does.
bool has_all_shards(const Files& files) {
  constexpr size_t kDigits = 5;
  std::map<std::string, int64_t> missing;
  for (const std::string& file : files) {
    const size_t middle = file.rfind("-of-");
    if (int64_t count = 0; middle != std::string::npos && middle >= kDigits &&
                           absl::SimpleAtoi(file.substr(middle + 4, kDigits), &count)) {
      --missing.emplace(file.substr(0, middle - kDigits), count).first->second;
    }
  }
  return std::ranges::all_of(missing, [](const auto& shards) { return shards.second <= 0; });
}

class HubDataset {
 public:
  HubDataset(const std::string& name, const SplitRequest& request)
      : name_(name),
        request_(request),
        settings_(HubSettings::from_environment()),
        cache_(settings_.cache, name, "dataset", "main") {}

  absl::StatusOr<FetchedSplit> fetch() {
    ASSIGN_OR_RETURN(const Files files, list());
    if (std::ranges::count(files, "README.md") > 0) {
      RETURN_IF_ERROR(download({"README.md"}));
    }
    ASSIGN_OR_RETURN(Split split, find_split(cache_.snapshot(), files, request_));
    keep_commonest_format(split.files);
    if (is_list_a_guess_ && !has_all_shards(split.files)) {
      return lacks_offline("some shards of the split " + excerpt(split.name));
    }
    RETURN_IF_ERROR(download(split.files));
    return FetchedSplit{cache_.snapshot(), std::move(split)};
  }

 private:
  // The snapshot shows only what was downloaded, so the whole list is kept beside it.
  fs::path list_file() const { return cache_.root() / ".lockstep" / (cache_.commit() + ".json"); }

  absl::StatusOr<Files> list() {
    Json listing;
    if (is_file(list_file())) {
      ASSIGN_OR_RETURN(const JsonDocument kept, read_json_document(list_file()));
      listing = kept.object;
    } else if (settings_.offline) {
      return list_snapshot();
    } else {
      ASSIGN_OR_RETURN(listing, ask_for_list());
    }
    Files files;
    for (const Json& file : member(listing, "files")) {
      if (file.is_string() && stays_inside(file.get<std::string>())) {
        files.push_back(file);
      }
    }
    return files;
  }

  absl::StatusOr<Json> ask_for_list() {
    const std::string revision = cache_.commit().empty() ? "main" : cache_.commit();
    ASSIGN_OR_RETURN(Json listing, call("list_files", {{"name", name_}, {"revision", revision}}));
    const Json& commit = member(listing, "commit");
    if (!commit.is_string() || !is_plain_name(commit)) {
      return refusal(request_.origin, " has no commit on ", settings_.endpoint,
                     ".\n  Check that HF_ENDPOINT names a Hugging Face hub or a mirror of one.");
    }
    RETURN_IF_ERROR(cache_.set_commit(commit));
    // The list only saves a request.
    std::error_code ignored;
    fs::create_directories(list_file().parent_path(), ignored);
    write_file(list_file(), listing.dump()).IgnoreError();
    return listing;
  }

  // Of a cache that another program filled.
  absl::StatusOr<Files> list_snapshot() {
    cache_.adopt_only_snapshot();
    std::error_code ignored;
    if (cache_.commit().empty() || !fs::is_directory(cache_.snapshot(), ignored)) {
      return lacks_offline("it");
    }
    is_list_a_guess_ = true;
    return list_files(cache_.snapshot());
  }

  absl::Status download(Files files) {
    std::erase_if(files, [&](const std::string& file) { return cache_.has(file); });
    if (files.empty()) {
      return absl::OkStatus();
    }
    if (settings_.offline) {
      return lacks_offline("its " + excerpt(files.front()));
    }
    return call("download", {{"name", name_},
                             {"commit", cache_.commit()},
                             {"files", files},
                             {"cache", settings_.cache.string()}})
        .status();
  }

  absl::StatusOr<Json> call(const std::string& function, Json arguments) {
    if (!worker_) {
      ASSIGN_OR_RETURN(worker_, PythonWorker::start("hub_datasets",
                                                    request_.origin + " is no file or folder, and "
                                                                      "fetching it from the hub"));
    }
    arguments["origin"] = request_.origin;
    return worker_->call(function, std::move(arguments));
  }

  absl::Status lacks_offline(const std::string& what) const {
    return refusal(request_.origin, " is no file or folder, and the cache at ",
                   settings_.cache.string(), " lacks ", what,
                   ".\n  Correct the path, or unset HF_HUB_OFFLINE to download it.");
  }

  const std::string& name_;
  const SplitRequest& request_;
  HubSettings settings_;
  CachedModel cache_;
  bool is_list_a_guess_ = false;
  std::unique_ptr<PythonWorker> worker_;
};

}  // namespace

absl::StatusOr<FetchedSplit> fetch_split(const std::string& name, const SplitRequest& request) {
  return HubDataset(name, request).fetch();
}

}  // namespace lockstep

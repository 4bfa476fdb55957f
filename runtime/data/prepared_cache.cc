// The cache has a folder for each source and set of options. In it lies `ids` if the source has no
// text, and else a file for each tokenizer. So rows of ids never ask for a tokenizer.
#include "runtime/data/prepared_cache.h"

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <optional>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "absl/strings/match.h"

#include "common/installation.h"
#include "runtime/data/content_hash.h"
#include "runtime/data/row_writer.h"
#include "runtime/io/file.h"
#include "runtime/io/hub.h"
#include "runtime/text/model_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr std::chrono::days kKeptFor(30);
constexpr char kLockFile[] = "lock";
constexpr char kTextEnding[] = ".text";

void tell(const DataOptions& options, const std::string& line) {
  if (options.show_progress) {
    options.show_progress(line);
  }
}

// A build from source changes while its version stays, and the runner is linked anew with each.
std::string describe_build() {
  std::error_code ignored;
  const auto time = fs::last_write_time(tools_folder() / "lockstep-run", ignored);
  return absl::StrCat(version(), " ", kRowFormatVersion, " ", time.time_since_epoch().count());
}

// All but the date, which few templates use.
Json describe(const DataOptions& options) {
  const auto& [rules, template_source, spare_template, date, variables, default_system, eos_token,
               text_field, all_text, all_messages, prompts, last_reply, names_field] = options.text;
  return Json::array({options.model_type, template_source.empty() ? options.chat_template : "",
                      options.vocabulary_size, options.row_length, options.prompt_limit,
                      options.packing, rules, template_source, spare_template, variables,
                      default_system, eos_token, text_field, all_text, all_messages, prompts,
                      last_reply, names_field});
}

absl::StatusOr<std::string> name_source(const RowSource& source, const std::string& purpose,
                                        const DataOptions& options) {
  Json recipe = {describe_build(), purpose, describe_reading(source), describe(options)};
  for (const fs::path& path : source.files) {
    ASSIGN_OR_RETURN(const InputFile file, InputFile::open(path));
    ContentHash hash;
    RETURN_IF_ERROR(hash.add(file, file.size()));
    // Remarks on several files name them.
    recipe.push_back({hash.digits(), source.files.size() > 1 ? path.filename().string() : ""});
  }
  ContentHash hash;
  hash.add(recipe.dump(-1, ' ', false, Json::error_handler_t::replace));
  return hash.digits();
}

absl::StatusOr<std::string> name_tokenizer(const DataOptions& options) {
  if (!options.find_tokenizer) {
    return failure("there is no tokenizer");
  }
  ASSIGN_OR_RETURN(const fs::path tokenizer, options.find_tokenizer());
  std::vector<fs::path> files = {tokenizer};
  const fs::path folder = tokenizer_folder(tokenizer);
  for (const char* name : kTokenizerFiles) {
    files.push_back(folder / name);
  }
  files.insert(files.end(), {folder / "config.json", folder / kToolTemplateFile});
  ContentHash hash;
  bool is_dated = absl::StrContains(options.text.template_source, kDateFunction);
  for (const fs::path& file : files) {
    ASSIGN_OR_RETURN(const std::string bytes, is_file(file) ? read_file(file) : "");
    hash.add(absl::StrCat(bytes.size(), " "));
    hash.add(bytes);
    is_dated |= absl::StrContains(bytes, kDateFunction);
  }
  hash.add(is_dated ? options.text.date : "");
  return hash.digits() + kTextEnding;
}

// Errors are passed over, as the cache may lose any entry at any time.
std::vector<fs::path> list(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    paths.push_back(entry->path());
  }
  return paths;
}

void delete_unused(const fs::path& cache) {
  const auto oldest = fs::file_time_type::clock::now() - kKeptFor;
  for (const fs::path& folder : list(cache)) {
    std::error_code error;
    if (!is_file(folder / kLockFile)) {
      continue;
    }
    for (const fs::path& file : list(folder)) {
      if (fs::last_write_time(file, error) < oldest && !error) {
        fs::remove(file, error);
      }
    }
    fs::remove(folder, error);  // If it is empty.
  }
}

void mark_as_used(const fs::path& file) {
  std::error_code ignored;
  fs::last_write_time(file, fs::file_time_type::clock::now(), ignored);
}

// One source's folder, which this process has to itself if the file system has locks.
class Entry {
 public:
  Entry(fs::path folder, const std::string& name, const DataOptions& options)
      : folder_(std::move(folder)), options_(options) {
    std::error_code ignored;
    fs::create_directories(folder_, ignored);
    lock_ = open((folder_ / kLockFile).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    mark_as_used(folder_ / kLockFile);
    if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      tell(options, name + ": waiting for another process that prepares it");
      flock(lock_, LOCK_EX);
    }
  }
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry() { close(lock_); }

  absl::StatusOr<PreparedData> read() const {
    const bool has_text = std::ranges::any_of(
        list(folder_), [](const fs::path& file) { return file.extension() == kTextEnding; });
    ASSIGN_OR_RETURN(const fs::path file, file_for(has_text));
    mark_as_used(file);
    return read_prepared(file);
  }

  absl::Status write(const PreparedData& data) const {
    ASSIGN_OR_RETURN(const fs::path file, file_for(data.facts.has_text));
    return write_prepared(data, file);
  }

 private:
  absl::StatusOr<fs::path> file_for(bool has_text) const {
    ASSIGN_OR_RETURN(const std::string name, has_text ? name_tokenizer(options_) : "ids");
    return folder_ / name;
  }

  fs::path folder_;
  const DataOptions& options_;
  int lock_ = -1;
};

}  // namespace

fs::path default_cache_folder() {
  // NOLINTBEGIN(concurrency-mt-unsafe): no thread changes the environment.
  if (const char* chosen = std::getenv("LOCKSTEP_CACHE")) {
    return *chosen == '\0' ? fs::path() : fs::path(chosen) / "prepared";
  }
  if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches != nullptr && *caches != '\0') {
    return fs::path(caches) / "lockstep/prepared";
  }
  const char* home = std::getenv("HOME");
  // NOLINTEND(concurrency-mt-unsafe)
  return home == nullptr ? fs::path() : fs::path(home) / ".cache/lockstep/prepared";
}

absl::StatusOr<PreparedData> prepare_once(
    const RowSource& source, const std::string& purpose, const DataOptions& options,
    absl::FunctionRef<absl::StatusOr<PreparedData>()> prepare) {
  // A pipe can be read only once.
  if (options.cache_folder.empty() || options.observe || options.most_records != INT64_MAX ||
      !std::ranges::all_of(source.files, is_file)) {
    return prepare();
  }
  ASSIGN_OR_RETURN(const std::string name, name_source(source, purpose, options));
  const Entry entry(options.cache_folder / name, source.name, options);
  if (!options.overwrites_cache) {
    if (absl::StatusOr<PreparedData> kept = entry.read(); kept.ok()) {
      return kept;
    }
  }
  ASSIGN_OR_RETURN(PreparedData data, prepare());
  // Rows that changed while they were read must not be kept under the name of what they were.
  if (name_source(source, purpose, options).value_or("") != name) {
    return data;
  }
  delete_unused(options.cache_folder);
  if (const absl::Status written = entry.write(data); !written.ok() && data.facts.has_text) {
    tell(options,
         absl::StrCat("note: the prepared rows cannot be kept in ", options.cache_folder.string(),
                      ". Set LOCKSTEP_CACHE to a writable folder with free space."));
  }
  return data;
}

}  // namespace lockstep

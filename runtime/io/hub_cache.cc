#include "runtime/io/hub_cache.h"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

#include "runtime/io/descriptor.h"
#include "runtime/io/file.h"

namespace lockstep {
namespace {

// The first of the variables that is set and not empty, else `fallback`.
std::string setting(std::initializer_list<const char*> variables, const std::string& fallback) {
  for (const char* variable : variables) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): Lockstep never changes its environment.
    if (const char* value = std::getenv(variable); value != nullptr && *value != '\0') {
      return value;
    }
  }
  return fallback;
}

std::filesystem::path path_setting(std::initializer_list<const char*> variables,
                                   const std::filesystem::path& fallback) {
  const std::string value = setting(variables, fallback);
  return value.starts_with("~/") ? setting({"HOME"}, ".") + value.substr(1) : value;
}

std::string stripped(const std::string& text) {
  return std::string(absl::StripAsciiWhitespace(text));
}

bool is_on(std::initializer_list<const char*> variables) {
  const std::string value = absl::AsciiStrToUpper(setting(variables, ""));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

bool is_commit(const std::string& revision) {
  constexpr size_t kDigits = 40;
  return revision.size() == kDigits && std::ranges::all_of(revision, absl::ascii_isxdigit);
}

absl::Status cannot_store(const std::filesystem::path& path, const std::string& reason) {
  return refusal(path.string(), ": cannot be written: ", reason,
                 ".\n  Set HF_HOME to a folder that you can write to.");
}

absl::Status make_folder_of(const std::filesystem::path& file) {
  std::error_code error;
  std::filesystem::create_directories(file.parent_path(), error);
  return error ? cannot_store(file.parent_path(), error.message()) : absl::OkStatus();
}

absl::Status link_atomically(const std::filesystem::path& blob, const std::filesystem::path& link) {
  RETURN_IF_ERROR(make_folder_of(link));
  const std::filesystem::path temporary = temporary_name(link);
  std::error_code error;
  std::filesystem::create_symlink(blob.lexically_relative(link.parent_path()), temporary, error);
  if (error) {
    // Some shared file systems have no links.
    std::filesystem::copy_file(blob, temporary, error);
  }
  if (!error) {
    std::filesystem::rename(temporary, link, error);
  }
  return error ? cannot_store(link, error.message()) : absl::OkStatus();
}

// Only saves work: where locks fail, two processes download the same bytes and one copy stays.
class AdvisoryLock {
 public:
  explicit AdvisoryLock(const std::filesystem::path& path) {
    make_folder_of(path).IgnoreError();
    descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ >= 0) {
      flock(descriptor_, LOCK_EX);
    }
  }
  AdvisoryLock(const AdvisoryLock&) = delete;
  AdvisoryLock& operator=(const AdvisoryLock&) = delete;
  ~AdvisoryLock() {
    if (descriptor_ >= 0) {
      close(descriptor_);
    }
  }

 private:
  int descriptor_ = -1;
};

}  // namespace

HubSettings HubSettings::from_environment() {
  const std::filesystem::path home =
      path_setting({"HF_HOME"}, path_setting({"XDG_CACHE_HOME"}, "~/.cache") / "huggingface");
  HubSettings settings{
      .cache = path_setting({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
      .endpoint = setting({"HF_ENDPOINT"}, "https://huggingface.co"),
      .token = stripped(setting({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}, "")),
      .certificate_bundle = setting({"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"}, ""),
      .offline = is_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"})};
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  if (is_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) {
    settings.token.clear();
  } else if (settings.token.empty()) {
    settings.token =
        stripped(read_text_file(path_setting({"HF_TOKEN_PATH"}, home / "token")).value_or(""));
  }
  return settings;
}

bool is_plain_name(const std::string& name) {
  return !name.empty() && name.size() <= 128 && std::ranges::all_of(name, [](char byte) {
    return absl::ascii_isalnum(byte) || byte == '-' || byte == '_';
  });
}

CachedModel::CachedModel(const std::filesystem::path& cache, const std::string& name)
    : CachedModel(cache, name, "model", "main") {}

CachedModel::CachedModel(const std::filesystem::path& cache, const std::string& name,
                         const std::string& kind, std::string revision)
    : root_(cache / (kind + "s--" + absl::StrReplaceAll(name, {{"/", "--"}}))),
      revision_(std::move(revision)),
      commit_(is_commit(revision_) ? revision_
                                   : stripped(read_file(root_ / "refs" / revision_).value_or(""))) {
  if (!is_plain_name(commit_)) {
    commit_.clear();
  }
}

bool CachedModel::has(const std::string& file) const {
  return !commit_.empty() && is_file(snapshot() / file);
}

bool CachedModel::is_known_absent(const std::string& file) const {
  return !commit_.empty() && is_file(root_ / ".no_exist" / commit_ / file);
}

void CachedModel::adopt_only_snapshot() {
  std::error_code ignored;
  const std::vector<std::filesystem::path> snapshots(
      std::filesystem::directory_iterator(root_ / "snapshots", ignored), {});
  if (commit_.empty() && snapshots.size() == 1) {
    commit_ = snapshots.front().filename();
  }
}

absl::Status CachedModel::set_commit(const std::string& commit) {
  const std::filesystem::path reference = root_ / "refs" / revision_;
  RETURN_IF_ERROR(make_folder_of(reference));
  commit_ = commit;
  // huggingface_hub takes a reference without a snapshot for damage.
  RETURN_IF_ERROR(make_folder_of(snapshot() / ""));
  return write_file(reference, commit);
}

absl::Status CachedModel::mark_absent(const std::string& file) const {
  const std::filesystem::path marker = root_ / ".no_exist" / commit_ / file;
  RETURN_IF_ERROR(make_folder_of(marker));
  return write_file(marker, "");
}

absl::Status CachedModel::add(const std::string& file, const std::string& etag,
                              const std::function<absl::Status()>& download) const {
  RETURN_IF_ERROR(make_folder_of(blob(etag)));
  RETURN_IF_ERROR(make_folder_of(snapshot() / file));
  const AdvisoryLock lock(root_.parent_path() / ".locks" / root_.filename() / (etag + ".lock"));
  if (!is_file(blob(etag))) {
    RETURN_IF_ERROR(download());
  }
  return link_atomically(blob(etag), snapshot() / file);
}

}  // namespace lockstep

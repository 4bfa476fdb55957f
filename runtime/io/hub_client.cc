#include "runtime/io/hub_client.h"

#include <chrono>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"

#include "runtime/io/descriptor.h"

namespace lockstep {
namespace {

constexpr int64_t kOk = 200;
constexpr int64_t kUnauthorized = 401;
constexpr int64_t kForbidden = 403;
constexpr int64_t kNotFound = 404;
constexpr int64_t kUnknownSize = -1;

// A large file is a redirect to storage. The hub describes it in headers of its own.
std::string linked_header(const HttpResponse& response, const std::string& linked,
                          const std::string& plain) {
  return response.header(response.headers.contains(linked) ? linked : plain);
}

std::string etag_of(const HttpResponse& response) {
  std::string etag = linked_header(response, "x-linked-etag", "etag");
  if (etag.starts_with("W/")) {
    etag.erase(0, 2);
  }
  std::erase(etag, '"');
  return etag;
}

int64_t size_of(const HttpResponse& response) {
  int64_t size = 0;
  const bool known =
      absl::SimpleAtoi(linked_header(response, "x-linked-size", "content-length"), &size);
  return known && size > 0 ? size : kUnknownSize;
}

// The hub says what is missing, but a mirror may answer with a bare 404.
bool says_file_is_absent(const HttpResponse& response) {
  const std::string error = response.header("x-error-code");
  return response.code == kNotFound && (error.empty() || error == "EntryNotFound");
}

class ProgressNote {
 public:
  ProgressNote(const std::string& subject, int64_t size) : size_(size) {
    std::cerr << absl::StrCat("Downloading ", subject,
                              size >= 100'000 ? " (" + megabytes(size) + ")" : "", "\n");
  }

  void update(int64_t done) {
    if (Clock::now() - last_ >= std::chrono::seconds(5)) {
      last_ = Clock::now();
      std::cerr << absl::StrCat("  ", megabytes(done),
                                size_ == kUnknownSize ? "" : " of " + megabytes(size_), "\n");
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  static std::string megabytes(int64_t bytes) {
    return absl::StrFormat("%.1f MB", static_cast<double>(bytes) / 1e6);
  }

  int64_t size_;
  Clock::time_point last_ = Clock::now();
};

}  // namespace

HubClient::HubClient(std::string name)
    : name_(std::move(name)),
      settings_(HubSettings::from_environment()),
      cache_(settings_.cache, name_) {}

absl::StatusOr<bool> HubClient::fetch(const std::string& file) {
  if (cache_.has(file) || cache_.is_known_absent(file)) {
    return cache_.has(file);
  }
  ASSIGN_OR_RETURN(const HttpResponse response, ask(file));
  if (response.code == kNotFound) {
    return false;
  }
  const std::string etag = etag_of(response);
  if (cache_.commit().empty() || !is_plain_name(etag)) {
    return refusal(name_, ": ", settings_.endpoint, " did not send the commit and ETag of ", file,
                   ".\n  Check that HF_ENDPOINT names a Hugging Face hub or a mirror of one.");
  }
  RETURN_IF_ERROR(cache_.add(file, etag, [&] { return download(file, etag, size_of(response)); }));
  return true;
}

HttpRequest HubClient::request_for(const std::string& file) const {
  const std::string revision = cache_.commit().empty() ? "main" : cache_.commit();
  return {.url = absl::StrCat(settings_.endpoint, "/", name_, "/resolve/", revision, "/",
                              escape_url_path(file)),
          .bearer_token = settings_.token,
          .certificate_bundle = settings_.certificate_bundle};
}

// Gives a response only if it says that the file is there or absent, and notes it in the cache.
absl::StatusOr<HttpResponse> HubClient::ask(const std::string& file) {
  if (settings_.offline) {
    return refusal(name_, ": is not a folder, and the cache at ", settings_.cache.string(),
                   " lacks its ", file, ".\n  Unset HF_HUB_OFFLINE to download it, or give the ",
                   "path of a model folder.");
  }
  absl::StatusOr<HttpResponse> answer = http_head(request_for(file));
  if (!answer.ok() || (answer->code != kOk && !says_file_is_absent(*answer))) {
    return explain(file, answer);
  }
  const std::string commit = answer->header("x-repo-commit");
  if (cache_.commit().empty() && is_plain_name(commit)) {
    RETURN_IF_ERROR(cache_.set_commit(commit));
  }
  if (answer->code == kNotFound && !cache_.commit().empty()) {
    // The mark only saves a request, and the cache may be read-only.
    cache_.mark_absent(file).IgnoreError();
  }
  return answer;
}

absl::Status HubClient::download(const std::string& file, const std::string& etag,
                                 int64_t size) const {
  ASSIGN_OR_RETURN(const auto blob, PendingFile::create(cache_.blob(etag)));
  ProgressNote note(absl::StrCat(name_, "/", file), size);
  int64_t done = 0;
  const auto answer = http_get(request_for(file), [&](std::string_view piece) {
    const int64_t offset = std::exchange(done, done + std::ssize(piece));
    note.update(done);
    return blob->write_at(offset, piece.data(), std::ssize(piece));
  });
  if (!answer.ok() || answer->code != kOk) {
    return explain(file, answer);
  }
  if (size != kUnknownSize && done != size) {
    return refusal(name_, ": the download of ", file, " gave ", done, " bytes instead of ", size,
                   ".\n  Try again.");
  }
  return blob->commit();
}

absl::Status HubClient::explain(const std::string& file,
                                const absl::StatusOr<HttpResponse>& answer) const {
  if (absl::IsUnavailable(answer.status())) {
    return refusal(name_, ": is not a folder, and its ", file, " could not be fetched from ",
                   settings_.endpoint, ": ", answer.status().message(),
                   ".\n  Check the network and try again, set HF_ENDPOINT to a mirror, or give ",
                   "the path of a model folder.");
  }
  RETURN_IF_ERROR(answer.status());
  if (answer->header("x-error-code") == "GatedRepo") {
    return refusal(name_, ": is a gated model, and ",
                   settings_.token.empty() ? "no token is set" : "your token has no access to it",
                   ".\n  Accept its terms at ", settings_.endpoint, "/", name_,
                   ", and set HF_TOKEN to a token of that account.");
  }
  if (answer->code == kUnauthorized || answer->code == kForbidden || answer->code == kNotFound) {
    return refusal(name_, ": is not a folder, and was not found on ", settings_.endpoint, " (HTTP ",
                   answer->code, ").\n  Check the spelling. For a private or gated model, set ",
                   "HF_TOKEN to a valid token.");
  }
  return refusal(name_, ": ", settings_.endpoint, " answered HTTP ", answer->code, " for ", file,
                 ".\n  Try again later, or give the path of a model folder.");
}

}  // namespace lockstep

#include "runtime/io/hub_client.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"

#include "runtime/io/blob_download.h"
#include "runtime/io/http_retries.h"

namespace lockstep {
namespace {

constexpr int64_t kOk = 200;
constexpr int64_t kUnauthorized = 401;
constexpr int64_t kForbidden = 403;
constexpr int64_t kNotFound = 404;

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
  return known && size > 0 ? size : kUnknownBlobSize;
}

// The hub says what is missing, but a mirror may answer with a bare 404.
bool says_file_is_absent(const HttpResponse& response) {
  const std::string error = response.header("x-error-code");
  return response.code == kNotFound && (error.empty() || error == "EntryNotFound");
}

// Whether a redirect leads to the file's bytes, and not to another place of the repository.
bool describes_file(const HttpResponse& response) {
  return response.headers.contains("x-repo-commit") && !etag_of(response).empty();
}

absl::StatusOr<HttpResponse> head_with_retries(const HttpRequest& request) {
  for (HttpRetries retries;;) {
    absl::StatusOr<HttpResponse> answer = http_head(request);
    if (!retries.should_repeat(answer)) {
      return answer;
    }
  }
}

// "https://host:port/"
std::string origin_of(const std::string& url) {
  return url.substr(0, url.find('/', url.find("//") + 2)) + "/";
}

// Storage is not asked: its URLs are signed for GET, and it knows nothing of the repository.
absl::StatusOr<HttpResponse> ask_the_hub(HttpRequest request) {
  constexpr int kMostRedirects = 10;
  request.follows_redirects = false;
  const std::string hub = origin_of(request.url);
  for (int redirects = 0; redirects <= kMostRedirects; ++redirects) {
    ASSIGN_OR_RETURN(HttpResponse response, head_with_retries(request));
    if (response.code == kNotFound && origin_of(request.url) != hub &&
        !response.headers.contains("x-error-code")) {
      return absl::UnavailableError("the host that it redirects to answered HTTP 404");
    }
    if (response.redirect_url.empty()) {
      return response;
    }
    if (describes_file(response)) {
      response.code = kOk;
      response.headers.erase("content-length");
      return response;
    }
    if (hub.starts_with("https:") && !response.redirect_url.starts_with("https:")) {
      return absl::UnavailableError("it redirects to a place without HTTPS");
    }
    request.url = response.redirect_url;
    if (origin_of(request.url) != hub) {
      request.bearer_token.clear();
    }
  }
  return absl::UnavailableError("its redirects have no end");
}

}  // namespace

HubClient::HubClient(std::string name) : HubClient(std::move(name), "main") {}

HubClient::HubClient(std::string name, const std::string& revision)
    : name_(std::move(name)),
      settings_(HubSettings::from_environment()),
      cache_(settings_.cache, name_, "model", revision) {}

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
  const std::string revision =
      cache_.commit().empty()
          ? absl::StrReplaceAll(escape_url_path(cache_.revision()), {{"/", "%2F"}})
          : cache_.commit();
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
  absl::StatusOr<HttpResponse> answer = ask_the_hub(request_for(file));
  if (!answer.ok() || (answer->code != kOk && !says_file_is_absent(*answer))) {
    return explain(file, answer);
  }
  const std::string commit = answer->header("x-repo-commit");
  if (cache_.commit().empty() && is_plain_name(commit)) {
    RETURN_IF_ERROR(cache_.set_commit(commit));
  }
  // Other programs believe the mark for ever, so a bare 404 is not enough.
  if (answer->header("x-error-code") == "EntryNotFound" && !cache_.commit().empty()) {
    // The mark only saves a request, and the cache may be read-only.
    cache_.mark_absent(file).IgnoreError();
  }
  return answer;
}

absl::Status HubClient::download(const std::string& file, const std::string& etag,
                                 int64_t size) const {
  const absl::StatusOr<HttpResponse> answer = download_blob(
      request_for(file),
      {.subject = absl::StrCat(name_, "/", file), .path = cache_.blob(etag), .size = size});
  if (!answer.ok()) {
    return explain(file, answer);
  }
  if (answer->code != kOk) {
    return refusal(name_, ": ", settings_.endpoint, " has its ", file,
                   ", but the download got HTTP ", answer->code,
                   ".\n  Try again later, or give the path of a model folder.");
  }
  return absl::OkStatus();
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
  if (answer->header("x-error-code") == "RevisionNotFound") {
    return refusal(name_, ": has no revision \"", cache_.revision(), "\" on ", settings_.endpoint,
                   ".\n  Name a branch, a tag or a commit of it.");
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

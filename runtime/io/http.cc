#include "runtime/io/http.h"

#include <algorithm>
#include <array>
#include <memory>

#include <curl/curl.h>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_replace.h"

namespace lockstep {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kStallSeconds = 120;
constexpr long kMaximumRedirects = 10;
constexpr const char* kCutOff = "lockstep/cut-off";

struct Transfer {
  const std::function<absl::Status(std::string_view)>* receive = nullptr;  // Null for HEAD.
  absl::Status status;
};

size_t on_body(char* data, size_t /*one*/, size_t size, void* context) {
  auto* transfer = static_cast<Transfer*>(context);
  transfer->status = (*transfer->receive)({data, size});
  return transfer->status.ok() ? size : 0;
}

void configure(CURL* curl, const HttpRequest& request, Transfer& transfer) {
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                   request.url.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, request.follows_redirects ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, kMaximumRedirects);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep");
  curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, static_cast<curl_off_t>(request.first_byte));
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOBODY, transfer.receive == nullptr ? 1L : 0L);
  if (!request.bearer_token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
  if (!request.certificate_bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, request.certificate_bundle.c_str());
  }
}

HttpResponse read_response(CURL* curl) {
  long code = 0;
  long redirects = 0;
  const char* redirect_url = nullptr;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_COUNT, &redirects);
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect_url);
  HttpResponse response = {.code = code,
                           .redirect_url = redirect_url == nullptr ? "" : redirect_url};
  for (int hop = 0; hop <= redirects; ++hop) {
    for (curl_header* header = nullptr;
         (header = curl_easy_nextheader(curl, CURLH_HEADER, hop, header)) != nullptr;) {
      response.headers[absl::AsciiStrToLower(header->name)] =
          std::string(absl::StripAsciiWhitespace(header->value));
    }
  }
  return response;
}

absl::Status no_answer(CURL* curl, CURLcode outcome, const char* reason) {
  static constexpr std::array<CURLcode, 7> kBreaks = {
      CURLE_PARTIAL_FILE, CURLE_GOT_NOTHING,  CURLE_SEND_ERROR,        CURLE_RECV_ERROR,
      CURLE_HTTP2,        CURLE_HTTP2_STREAM, CURLE_OPERATION_TIMEDOUT};
  absl::Status status =
      absl::UnavailableError(*reason != '\0' ? reason : curl_easy_strerror(outcome));
  long bytes_sent = 0;
  curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &bytes_sent);
  if (bytes_sent > 0 && std::ranges::count(kBreaks, outcome) > 0) {
    status.SetPayload(kCutOff, absl::Cord());
  }
  return status;
}

absl::StatusOr<HttpResponse> perform(const HttpRequest& request, Transfer transfer) {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  std::array<char, CURL_ERROR_SIZE> reason = {};
  const std::unique_ptr<CURL, void (*)(CURL*)> curl(curl_easy_init(), curl_easy_cleanup);
  if (kStarted != CURLE_OK || curl == nullptr) {
    return failure("libcurl could not start.");
  }
  configure(curl.get(), request, transfer);
  curl_easy_setopt(curl.get(), CURLOPT_ERRORBUFFER, reason.data());
  const CURLcode outcome = curl_easy_perform(curl.get());
  RETURN_IF_ERROR(transfer.status);
  if (outcome != CURLE_OK && outcome != CURLE_HTTP_RETURNED_ERROR && outcome != CURLE_RANGE_ERROR) {
    return no_answer(curl.get(), outcome, reason.data());
  }
  return read_response(curl.get());
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

absl::StatusOr<HttpResponse> http_head(const HttpRequest& request) { return perform(request, {}); }

absl::StatusOr<HttpResponse> http_get(
    const HttpRequest& request, const std::function<absl::Status(std::string_view)>& receive) {
  return perform(request, {.receive = &receive});
}

bool was_cut_off(const absl::Status& status) { return status.GetPayload(kCutOff).has_value(); }

std::string escape_url_path(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, path.data(), static_cast<int>(path.size())), curl_free);
  return absl::StrReplaceAll(escaped == nullptr ? "" : escaped.get(), {{"%2F", "/"}});
}

}  // namespace lockstep

#include "runtime/io/http.h"

#include <array>
#include <memory>

#include <curl/curl.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace lockstep {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kStallSeconds = 120;
constexpr long kMaximumRedirects = 10;

struct Transfer {
  const std::function<absl::Status(std::string_view)>* receive = nullptr;  // Null for HEAD.
  HttpResponse response;
  absl::Status status;
};

size_t on_header(char* data, size_t /*one*/, size_t size, void* context) {
  const absl::string_view line(data, size);
  if (const size_t colon = line.find(':'); colon != absl::string_view::npos) {
    static_cast<Transfer*>(context)
        ->response.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
        std::string(absl::StripAsciiWhitespace(line.substr(colon + 1)));
  }
  return size;
}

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
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, kMaximumRedirects);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "lockstep");
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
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
  if (outcome != CURLE_OK && outcome != CURLE_HTTP_RETURNED_ERROR) {
    return absl::UnavailableError(reason[0] != '\0' ? reason.data() : curl_easy_strerror(outcome));
  }
  long code = 0;
  curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &code);
  transfer.response.code = code;
  return transfer.response;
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

std::string escape_url_path(const std::string& path) {
  std::string escaped;
  for (const char byte : path) {
    if (absl::ascii_isalnum(byte) || std::string_view("/-._~").find(byte) != std::string::npos) {
      escaped += byte;
    } else {
      absl::StrAppendFormat(&escaped, "%%%02X", static_cast<uint8_t>(byte));
    }
  }
  return escaped;
}

}  // namespace lockstep

// The little HTTP that downloading a model takes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "common/status.h"

namespace lockstep {

struct HttpRequest {
  std::string url;
  std::string bearer_token;        // Never sent on to another host by a redirect.
  std::string certificate_bundle;  // Empty for the system's.
  // A server that cannot start there answers with another code than 206, and no body is received.
  int64_t first_byte = 0;
  bool follows_redirects = true;
};

struct HttpResponse {
  int64_t code = 0;
  // Names are in lower case. The headers of redirects that were followed are kept, unless a later
  // response repeats them.
  std::map<std::string, std::string> headers;
  std::string redirect_url;  // Where a redirect that was not followed leads.

  // Empty if absent.
  std::string header(const std::string& name) const;
};

// An answer with any code is a success. If none comes, the status is kUnavailable and its message
// is the reason alone.
absl::StatusOr<HttpResponse> http_head(const HttpRequest& request);

// Hands the body to `receive` piece by piece, unless the code is an error's.
absl::StatusOr<HttpResponse> http_get(const HttpRequest& request,
                                      const std::function<absl::Status(std::string_view)>& receive);

// Whether no answer came because a connection broke, rather than because none could be made.
bool was_cut_off(const absl::Status& status);

// `path` with everything but slashes and plain characters percent-encoded.
std::string escape_url_path(const std::string& path);

}  // namespace lockstep

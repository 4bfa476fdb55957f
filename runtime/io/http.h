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
};

struct HttpResponse {
  int64_t code = 0;
  // Names are in lower case. Redirects are followed, and their headers are kept unless a later
  // response repeats them.
  std::map<std::string, std::string> headers;

  // Empty if absent.
  std::string header(const std::string& name) const;
};

// An answer with any code is a success. If none comes, the status is kUnavailable and its message
// is the reason alone.
absl::StatusOr<HttpResponse> http_head(const HttpRequest& request);

// Hands the body to `receive` piece by piece, unless the code is an error's.
absl::StatusOr<HttpResponse> http_get(const HttpRequest& request,
                                      const std::function<absl::Status(std::string_view)>& receive);

// `path` with everything but slashes and plain characters percent-encoded.
std::string escape_url_path(const std::string& path);

}  // namespace lockstep

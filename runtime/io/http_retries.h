// Decides whether a request that went wrong is worth another try.
#pragma once

#include "common/status.h"
#include "runtime/io/http.h"

namespace lockstep {

// A server that is busy, or a connection that broke, is tried seven times. A host that cannot be
// reached is tried again only if it has answered before: on a machine without a network, a
// misspelled path must fail at once.
class HttpRetries {
 public:
  HttpRetries() = default;
  explicit HttpRetries(bool has_reached_host) : has_reached_host_(has_reached_host) {}

  // If so, it has waited first.
  bool should_repeat(const absl::StatusOr<HttpResponse>& answer);
  // After a try that got further than any before it.
  void start_anew() { failures_ = 0; }

 private:
  bool has_reached_host_ = false;
  int failures_ = 0;
};

}  // namespace lockstep

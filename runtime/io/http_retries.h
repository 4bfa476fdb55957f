// Decides whether a request that went wrong is worth another try.
#pragma once

#include "common/status.h"
#include "runtime/io/http.h"

namespace lockstep {

// A server that is busy, or a connection that broke, is tried five times. A host that cannot be
// reached is not tried again: on a machine without a network, a misspelled path must fail at once.
class HttpRetries {
 public:
  // If so, it has waited first.
  bool should_repeat(const absl::StatusOr<HttpResponse>& answer);
  // After a try that got further than any before it.
  void start_anew() { failures_ = 0; }

 private:
  int failures_ = 0;
};

}  // namespace lockstep

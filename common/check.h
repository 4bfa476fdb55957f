// Checks for our own bugs. A user's mistake is an absl::Status instead.
#pragma once

namespace lockstep {

[[noreturn]] void fail_check(const char* condition, const char* file, int line);

}  // namespace lockstep

// Stops the process unless `condition` holds, in every build type.
#define LOCKSTEP_CHECK(condition) \
  ((condition) ? static_cast<void>(0) : ::lockstep::fail_check(#condition, __FILE__, __LINE__))

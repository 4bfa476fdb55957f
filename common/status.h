// The two kinds of error that reach a user, and macros that pass them up.
#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace lockstep {

// Input that we will not run: exit status 2. The message names the place, the value and the fix:
// "pairs.jsonl:7: what is wrong.\n  What to do."
template <typename... Parts>
absl::Status refusal(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// A run that went wrong although its input was accepted: exit status 1.
template <typename... Parts>
absl::Status failure(const Parts&... parts) {
  return absl::InternalError(absl::StrCat(parts...));
}

inline int exit_status(const absl::Status& status) {
  if (status.ok()) {
    return 0;
  }
  return absl::IsInvalidArgument(status) ? 2 : 1;
}

}  // namespace lockstep

#define RETURN_IF_ERROR(expression)                               \
  do {                                                            \
    if (absl::Status passed_up = (expression); !passed_up.ok()) { \
      return passed_up;                                           \
    }                                                             \
  } while (false)

#define LOCKSTEP_JOIN_INNER(first, second) first##second
#define LOCKSTEP_JOIN(first, second) LOCKSTEP_JOIN_INNER(first, second)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define LOCKSTEP_ASSIGN_OR_RETURN(holder, target, expression) \
  auto holder = (expression);                                 \
  if (!holder.ok()) {                                         \
    return holder.status();                                   \
  }                                                           \
  target = *std::move(holder)
// NOLINTEND(bugprone-macro-parentheses)

#define ASSIGN_OR_RETURN(target, expression) \
  LOCKSTEP_ASSIGN_OR_RETURN(LOCKSTEP_JOIN(status_or_, __LINE__), target, expression)

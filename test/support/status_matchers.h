#pragma once

#include <string>

#include <gmock/gmock.h>

#include "common/status.h"

namespace lockstep::testing {

inline absl::Status status_of(const absl::Status& status) { return status; }

template <typename Value>
absl::Status status_of(const absl::StatusOr<Value>& value) {
  return value.status();
}

// The message of a refusal. Any other outcome gives a text that no test expects.
template <typename Outcome>
std::string refusal_message(const Outcome& outcome) {
  const absl::Status status = status_of(outcome);
  if (exit_status(status) != 2) {
    ADD_FAILURE() << "expected a refusal, got " << status;
    return "";
  }
  return std::string(status.message());
}

// Matches a string that holds every one of `parts`.
template <typename... Parts>
auto has_all(const Parts&... parts) {
  return ::testing::AllOf(::testing::HasSubstr(parts)...);
}

}  // namespace lockstep::testing

#define ASSERT_OK(expression) \
  ASSERT_EQ(::lockstep::testing::status_of(expression), absl::OkStatus())

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSERT_OK_AND_ASSIGN(target, expression)           \
  auto LOCKSTEP_JOIN(status_or_, __LINE__) = (expression); \
  ASSERT_OK(LOCKSTEP_JOIN(status_or_, __LINE__));          \
  target = *std::move(LOCKSTEP_JOIN(status_or_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

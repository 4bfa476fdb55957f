#pragma once

#include <cstdlib>
#include <string>

namespace lockstep::testing {

// How many random expressions to compile: LOCKSTEP_TEST_EXPRESSIONS, or else `usual`.
inline int expressions_wanted(int usual) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the tests have one thread.
  const char* setting = std::getenv("LOCKSTEP_TEST_EXPRESSIONS");
  return setting != nullptr ? std::stoi(setting) : usual;
}

}  // namespace lockstep::testing

#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

namespace lockstep::emulator {

// Ends the process over something that the manuals forbid, or that would hang a real GPU.
inline void require(bool holds, const char* rule) {
  if (!holds) {
    std::fprintf(stderr, "The emulated GPU requires that %s.\n", rule);
    std::abort();
  }
}

// Of LOCKSTEP_EMULATED_`name`, or empty.
inline std::string setting(const std::string& name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the environment is set before any thread starts.
  const char* text = std::getenv(("LOCKSTEP_EMULATED_" + name).c_str());
  return text != nullptr ? text : "";
}

}  // namespace lockstep::emulator

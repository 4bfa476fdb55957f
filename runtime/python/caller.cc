#include "runtime/python/caller.h"

#include <csignal>
#include <cstdlib>
#include <fstream>

#include <sys/prctl.h>

namespace lockstep::caller {
namespace {

const char* outcome_file() {
  return std::getenv("LOCKSTEP_OUTCOME_FILE");  // NOLINT(concurrency-mt-unsafe): nothing sets it.
}

}  // namespace

void stop_with_it() {
  if (outcome_file() != nullptr) {
    prctl(PR_SET_PDEATHSIG, SIGTERM);
  }
}

bool tell(const std::string& kind, const std::string& text) {
  if (outcome_file() == nullptr) {
    return false;
  }
  std::ofstream file(outcome_file(), std::ios::app);
  file << kind << ':' << text << '\0' << std::flush;
  return file.good();
}

}  // namespace lockstep::caller

#include "common/check.h"

#include <cstdio>
#include <cstdlib>

namespace lockstep {

void fail_check(const char* condition, const char* file, int line) {
  std::fprintf(stderr, "%s:%d: internal error: expected %s. This is a bug in Lockstep.\n", file,
               line, condition);
  std::abort();
}

}  // namespace lockstep

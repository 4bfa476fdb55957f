// Debian's LLVM names temporary files by this function, which is new in glibc 2.36. With its own,
// the wheel also runs on Ubuntu 22.04.
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

__attribute__((visibility("hidden"))) uint32_t __wrap_arc4random(void) {
  uint32_t value = 0;
  if (getentropy(&value, sizeof(value)) != 0) {
    abort();
  }
  return value;
}

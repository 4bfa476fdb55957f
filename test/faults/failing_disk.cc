// For LD_PRELOAD: makes one process's reads or writes of some files fail.
//
//   FAULT        `read` or `write` gives EIO, `throw` makes both throw std::bad_alloc, and `stall`
//                makes both take two seconds.
//   FAULT_PATH   A part of the paths that have the fault.
//   FAULT_AFTER  If it is set, the fault starts once this file holds something.
//   FAULT_SPARES If it is set, the first read or write that would have the fault goes through.
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <string>
#include <string_view>

#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

namespace {

std::string_view variable(const char* name) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing sets it.
  return text != nullptr ? text : "";
}

bool has_fault(int descriptor) {
  std::array<char, 4096> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  const std::string trigger(variable("FAULT_AFTER"));
  struct stat facts = {};
  return readlink(link.c_str(), path.data(), path.size() - 1) > 0 &&
         std::string_view(path.data()).find(variable("FAULT_PATH")) != std::string_view::npos &&
         (trigger.empty() || (stat(trigger.c_str(), &facts) == 0 && facts.st_size > 0));
}

bool is_spared() {
  static std::atomic<bool> has_spared = false;
  return !variable("FAULT_SPARES").empty() && !has_spared.exchange(true);
}

template <typename... Arguments>
ssize_t call(std::string_view kind, int number, int descriptor, Arguments... arguments) {
  const std::string_view fault = has_fault(descriptor) && !is_spared() ? variable("FAULT") : "";
  if (fault == kind) {
    errno = EIO;
    return -1;
  }
  if (fault == "throw") {
    throw std::bad_alloc();
  }
  for (int pause = 0; fault == "stall" && pause < 200; ++pause) {
    usleep(10'000);
  }
  return syscall(number, descriptor, arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's are reserved.
extern "C" {

ssize_t read(int descriptor, void* bytes, size_t count) {
  return call("read", SYS_read, descriptor, bytes, count);
}

ssize_t pread(int descriptor, void* bytes, size_t count, off_t offset) {
  return call("read", SYS_pread64, descriptor, bytes, count, offset);
}

ssize_t write(int descriptor, const void* bytes, size_t count) {
  return call("write", SYS_write, descriptor, bytes, count);
}

ssize_t writev(int descriptor, const iovec* parts, int count) {
  return call("write", SYS_writev, descriptor, parts, count);
}

ssize_t pwrite(int descriptor, const void* bytes, size_t count, off_t offset) {
  return call("write", SYS_pwrite64, descriptor, bytes, count, offset);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

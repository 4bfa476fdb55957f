// For LD_PRELOAD: C++ streams find the files about control groups under the folder `root` of the
// working directory. So a test shows a process any limits, and changes none.
#include <cstdio>
#include <string>
#include <string_view>

#include <dlfcn.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are
// reserved.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
extern "C" FILE* fopen64(const char* path, const char* mode) {
  const std::string_view name = path;
  const bool is_moved = name.starts_with("/sys/fs/cgroup") || name == "/proc/self/cgroup" ||
                        name == "/proc/self/mountinfo";
  const auto next = reinterpret_cast<decltype(&fopen64)>(dlsym(RTLD_NEXT, "fopen64"));
  return next((std::string(is_moved ? "root" : "") + path).c_str(), mode);
}

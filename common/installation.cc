#include "common/installation.h"

#include <cstdlib>

namespace lockstep {
namespace {

std::filesystem::path& fallback() {
  static std::filesystem::path folder;
  return folder;
}

}  // namespace

const char* version() { return LOCKSTEP_VERSION; }

std::filesystem::path tools_folder() {
  std::error_code ignored;
  const std::filesystem::path own =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  return fallback().empty() || std::filesystem::exists(own / "lockstep-run", ignored) ? own
                                                                                      : fallback();
}

void set_fallback_tools_folder(const std::filesystem::path& folder) { fallback() = folder; }

std::string python_program() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread changes the environment.
  const char* named = std::getenv("LOCKSTEP_PYTHON");
  return named != nullptr && *named != '\0' ? named : "python3";
}

std::filesystem::path python_modules_folder() {
  return tools_folder().parent_path() / "share" / "lockstep" / "python";
}

}  // namespace lockstep

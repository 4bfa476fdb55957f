#include "common/installation.h"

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

}  // namespace lockstep

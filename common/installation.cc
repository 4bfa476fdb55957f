#include "common/installation.h"

#include <cstdlib>
#include <fstream>

namespace lockstep {
namespace {

std::filesystem::path& fallback() {
  static std::filesystem::path folder;
  return folder;
}

// A build, and an installation from it, keep its path in a file.
std::string python_of_build() {
  std::string program;
  std::getline(std::ifstream(python_modules_folder() / "interpreter"), program);
  std::error_code ignored;
  return std::filesystem::exists(program, ignored) ? program : "";
}

// pip puts the commands in PREFIX/lib/python3.N/site-packages/lockstep/native/bin.
std::string python_of_wheel() {
  const std::filesystem::path packages = tools_folder().parent_path().parent_path().parent_path();
  const std::string name = packages.parent_path().filename();
  if (!packages.filename().string().ends_with("-packages") || !name.starts_with("python3")) {
    return "";
  }
  const std::filesystem::path own =
      packages.parent_path().parent_path().parent_path() / "bin" / name;
  // After `pip install --user`, the prefix has no Python of its own.
  std::error_code ignored;
  return std::filesystem::exists(own, ignored) ? own.string() : name;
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
  for (const std::string& program :
       {std::string(named != nullptr ? named : ""), python_of_build(), python_of_wheel()}) {
    if (!program.empty()) {
      return program;
    }
  }
  return "python3";
}

std::filesystem::path python_modules_folder() {
  return tools_folder().parent_path() / "share" / "lockstep" / "python";
}

}  // namespace lockstep

// A stand-in for NVRTC. The host's compiler makes a shared library of the source, and the "machine
// code" is that file's path. Files are named by a hash of their source, and later processes reuse
// them.
#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <span>
#include <sstream>
#include <utility>

#include <nvrtc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"

#include "test/cuda/emulator/rules.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): this is NVRTC's name.
struct _nvrtcProgram {
  std::string source;
  std::string log;
  std::string library;
};

namespace {

namespace fs = std::filesystem;
using lockstep::emulator::require;

constexpr std::array kCapabilities = {80, 90};
// Without -march, a file serves every processor that shares the build folder.
constexpr char kFlags[] = "-std=c++20 -O0 -w -ffp-contract=off -fPIC -shared -nostdlib -pipe";

std::string text_of(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file).rdbuf();
  return text.str();
}

// What the compiler prints goes to `log`.
bool run_compiler(const fs::path& source, const fs::path& library, const fs::path& log) {
  const std::string script =
      absl::StrCat(R"(exec "$0" )", kFlags, R"( "$1" -o "$2" -lm -lgcc 2> "$3")");
  const std::array<const char*, 8> words = {
      "sh",        "-c",   script.c_str(), LOCKSTEP_HOST_COMPILER, source.c_str(), library.c_str(),
      log.c_str(), nullptr};
  pid_t child = 0;
  int status = 0;
  return posix_spawn(&child, "/bin/sh", nullptr, nullptr, const_cast<char* const*>(words.data()),
                     environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

// Each thread builds under names of its own. The library appears whole, by a rename.
bool build(const std::string& text, const fs::path& library, std::string& log) {
  const std::string own = absl::StrCat(library.string(), ".", gettid());
  fs::create_directories(library.parent_path());
  std::ofstream(own + ".cc") << text;
  const bool is_built = run_compiler(own + ".cc", own, own + ".log");
  log = text_of(own + ".log");
  fs::remove(own + ".log");
  if (is_built) {
    fs::remove(own + ".cc");
    fs::rename(own, library);
  }
  return is_built;
}

nvrtcResult measure(const std::string& text, size_t* size) {
  *size = text.size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult copy_out(const std::string& text, char* destination) {
  std::copy_n(text.c_str(), text.size() + 1, destination);
  return NVRTC_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the header abbreviates.
const char* nvrtcGetErrorString(nvrtcResult /*result*/) { return "emulated error"; }

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = 13;
  *minor = 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = kCapabilities.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* capabilities) {
  std::ranges::copy(kCapabilities, capabilities);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* /*name*/,
                               int header_count, const char* const* /*headers*/,
                               const char* const* /*header_names*/) {
  require(header_count == 0, "generated source includes nothing");
  *program = new _nvrtcProgram{source};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  delete std::exchange(*program, nullptr);
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  require(std::ranges::count(std::span(options, count), std::string_view("--fmad=false")) == 1,
          "NVRTC is told not to fuse products and sums");
  const std::string text = text_of(LOCKSTEP_GENERATED_SHIM) + program->source;
  const size_t hash = std::hash<std::string>()(LOCKSTEP_HOST_COMPILER + (kFlags + text));
  program->library = absl::StrCat(LOCKSTEP_GENERATED_FOLDER, "/", absl::Hex(hash), ".so");
  return fs::exists(program->library) || build(text, program->library, program->log)
             ? NVRTC_SUCCESS
             : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return measure(program->log, size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* log) {
  return copy_out(program->log, log);
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return measure(program->library, size);
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
  return copy_out(program->library, image);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
  return measure(program->library, size);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* image) {
  return copy_out(program->library, image);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

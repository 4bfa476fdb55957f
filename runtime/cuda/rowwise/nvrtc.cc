#include "runtime/cuda/rowwise/nvrtc.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <mutex>
#include <vector>

#include <dlfcn.h>
#include <nvrtc.h>

#include "absl/cleanup/cleanup.h"

namespace lockstep::cuda {
namespace {

constexpr int kOldestCapability = 80;

absl::Status checked(nvrtcResult result, const char* call) {
  return result == NVRTC_SUCCESS ? absl::OkStatus()
                                 : failure(call, " failed: ", nvrtcGetErrorString(result), ".");
}

// NVRTC opens this library by its bare name, which the loader does not find in pip's folders. One
// that is already open under that name is found anywhere.
void open_builtins() {
  int major = 0;
  int minor = 0;
  Dl_info place = {};
  if (nvrtcVersion(&major, &minor) == NVRTC_SUCCESS &&
      dladdr(reinterpret_cast<const void*>(&nvrtcVersion), &place) != 0) {
    std::error_code ignored;
    const std::filesystem::path file =
        std::filesystem::canonical(place.dli_fname, ignored)
            .replace_filename(absl::StrCat("libnvrtc-builtins.so.", major, ".", minor));
    dlopen(file.c_str(), RTLD_NOW);
  }
}

absl::Status explained(nvrtcResult result, const std::string& log) {
  const char* advice =
      result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE
          ? "Put the libnvrtc-builtins of the same version beside libnvrtc, as `pip install "
            "nvidia-cuda-nvrtc` does."
          : "Try the NVRTC of CUDA 13.0. If that fails too, this is a bug in Lockstep.";
  return failure("NVRTC could not compile a kernel: ", nvrtcGetErrorString(result), ".\n  ", advice,
                 "\n", log);
}

using SizeOf = nvrtcResult (*)(nvrtcProgram, size_t*);
using Read = nvrtcResult (*)(nvrtcProgram, char*);

absl::StatusOr<std::string> output_of(nvrtcProgram program, SizeOf size_of, Read read) {
  size_t size = 0;
  RETURN_IF_ERROR(checked(size_of(program, &size), "measuring NVRTC's output"));
  std::string output(size, '\0');
  RETURN_IF_ERROR(checked(read(program, output.data()), "reading NVRTC's output"));
  return output;
}

}  // namespace

CompileTarget target_for(int capability) {
  int count = 0;
  std::vector<int> known(nvrtcGetNumSupportedArchs(&count) == NVRTC_SUCCESS ? count : 0);
  const bool is_known = !known.empty() && nvrtcGetSupportedArchs(known.data()) == NVRTC_SUCCESS &&
                        std::ranges::count(known, capability) > 0;
  return {is_known ? capability : kOldestCapability, !is_known};
}

absl::StatusOr<Compiled> compile(const std::string& source, CompileTarget target) {
  static std::once_flag once;
  std::call_once(once, open_builtins);
  nvrtcProgram program = nullptr;
  RETURN_IF_ERROR(
      checked(nvrtcCreateProgram(&program, source.c_str(), "rowwise.cu", 0, nullptr, nullptr),
              "nvrtcCreateProgram"));
  const absl::Cleanup destroy = [&] { nvrtcDestroyProgram(&program); };
  const std::string chip =
      absl::StrCat("--gpu-architecture=", target.wants_ptx ? "compute_" : "sm_", target.capability);
  const std::array options = {chip.c_str(),         "--std=c++20",       "--fmad=false",
                              "--prec-div=true",    "--prec-sqrt=true",  "--ftz=false",
                              "--disable-warnings", "--ptxas-options=-v"};
  const nvrtcResult result = nvrtcCompileProgram(program, options.size(), options.data());
  ASSIGN_OR_RETURN(std::string log, output_of(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog));
  std::erase(log, '\0');
  if (result != NVRTC_SUCCESS) {
    return explained(result, log);
  }
  ASSIGN_OR_RETURN(std::string image, target.wants_ptx
                                          ? output_of(program, nvrtcGetPTXSize, nvrtcGetPTX)
                                          : output_of(program, nvrtcGetCUBINSize, nvrtcGetCUBIN));
  return Compiled{std::move(image), std::move(log)};
}

}  // namespace lockstep::cuda

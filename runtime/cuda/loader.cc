#include <filesystem>

#include <dlfcn.h>

#include "runtime/cuda/back_end.h"

namespace lockstep::cuda {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): the back end is loaded before any rank's thread starts.
const char* chosen_module() { return std::getenv("LOCKSTEP_CUDA_MODULE"); }

absl::StatusOr<BackEnd*> load() {
  std::error_code ignored;
  const std::filesystem::path own =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path().parent_path() / "lib" /
      "liblockstep_cuda.so";
  if (chosen_module() == nullptr && !std::filesystem::exists(own, ignored)) {
    return failure("Lockstep was built without the CUDA Toolkit, as ", own.string(), " is missing");
  }
  void* module = dlopen(chosen_module() != nullptr ? chosen_module() : own.c_str(), RTLD_NOW);
  void* entry = module != nullptr ? dlsym(module, "lockstep_cuda_back_end") : nullptr;
  if (entry == nullptr) {
    return failure("the CUDA back end does not load: ", dlerror());
  }
  return reinterpret_cast<decltype(&lockstep_cuda_back_end)>(entry)();
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace

absl::StatusOr<BackEnd*> load_back_end() {
  static const absl::StatusOr<BackEnd*> back_end = load();
  return back_end;
}

bool is_gpu_here() {
  static const bool has_driver =
      chosen_module() != nullptr || dlopen("libcuda.so.1", RTLD_LAZY) != nullptr;
  return has_driver && load_back_end().ok() && (*load_back_end())->count_gpus().ok();
}

}  // namespace lockstep::cuda

#include <filesystem>
#include <iostream>

#include <dlfcn.h>

#include "common/installation.h"
#include "runtime/cuda/back_end.h"

namespace lockstep::cuda {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): the back end is loaded before any rank's thread starts.
const char* chosen_module() { return std::getenv("LOCKSTEP_CUDA_MODULE"); }

absl::StatusOr<BackEnd*> load() {
  prepare_environment();
  std::error_code ignored;
  const std::filesystem::path own = tools_folder().parent_path() / "lib" / "liblockstep_cuda.so";
  if (chosen_module() == nullptr && !std::filesystem::exists(own, ignored)) {
    return failure("Lockstep was built without the CUDA Toolkit, as ", own.string(), " is missing");
  }
  void* module = dlopen(chosen_module() != nullptr ? chosen_module() : own.c_str(), RTLD_NOW);
  void* entry = module != nullptr ? dlsym(module, "lockstep_cuda_back_end") : nullptr;
  if (entry == nullptr) {
    return failure(
        "the CUDA back end does not load: ", dlerror(),
        ". It needs cuBLASLt, NCCL and NVRTC: install the Python package's extra `cuda`, "
        "or put their folders on LD_LIBRARY_PATH");
  }
  return reinterpret_cast<decltype(&lockstep_cuda_back_end)>(entry)();
}

bool find_gpu() {
  if (chosen_module() == nullptr && dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    return false;
  }
  const absl::StatusOr<BackEnd*> back_end = load_back_end();
  const absl::Status status =
      back_end.ok() ? (*back_end)->count_gpus().status() : back_end.status();
  if (!status.ok() && std::getenv("CUDA_VISIBLE_DEVICES") == nullptr) {
    std::cerr << "warning: this job runs on the CPU, since " << status.message() << ".\n";
  }
  return status.ok();
}

}  // namespace

bool keeps_early_receives() {
  const char* value = std::getenv("LOCKSTEP_EARLY_RECEIVES");
  return value != nullptr && std::string_view(value) == "1";
}

// docs/nccl.md gives the reason for each. The user's own settings stay.
void prepare_environment() {
  for (const auto [name, value] :
       {std::pair("CUDA_MODULE_LOADING", "EAGER"),
        {"CUDA_DEVICE_MAX_CONNECTIONS", "32"},
        {"NCCL_SET_STACK_SIZE", "1"},
        {"NCCL_NVLS_ENABLE", "0"},
        // Without a shared order, connecting in a step could wait for a receive that waits for it.
        keeps_early_receives() ? std::pair("NCCL_RUNTIME_CONNECT", "0")
                               : std::pair("NCCL_LAUNCH_ORDER_IMPLICIT", "1")}) {
    setenv(name, value, 0);
  }
}
// NOLINTEND(concurrency-mt-unsafe)

absl::StatusOr<BackEnd*> load_back_end() {
  static const absl::StatusOr<BackEnd*> back_end = load();
  return back_end;
}

bool is_gpu_here() {
  static const bool is_here = find_gpu();
  return is_here;
}

}  // namespace lockstep::cuda

#include "runtime/cuda/rowwise/libraries.h"

#include <map>
#include <mutex>

#include "runtime/cuda/rowwise/nvrtc.h"
#include "runtime/cuda/rowwise/source.h"
#include "runtime/cuda/status.h"

namespace lockstep::cuda {
namespace {

struct Library {
  absl::Status load(const std::string& text, int capability) {
    ASSIGN_OR_RETURN(Compiled compiled,
                     compile(std::string(rowwise_prelude()) + text, target_for(capability)));
    image = std::move(compiled.image);
    RETURN_IF_FAILED(cudaLibraryLoadData, &handle, image.data(), nullptr, nullptr, 0, nullptr,
                     nullptr, 0);
    return absl::OkStatus();
  }

  // Ranks that want the same text wait for one of them, and those that want another do not.
  std::once_flag once;
  absl::Status status;
  std::string image;
  cudaLibrary_t handle = nullptr;
};

Library& library_of(const std::string& text, int capability) {
  static std::mutex mutex;
  static std::map<std::pair<int, std::string>, Library> libraries;
  const std::scoped_lock lock(mutex);
  return libraries[{capability, text}];
}

}  // namespace

absl::StatusOr<cudaKernel_t> load_kernel(const std::string& text, const char* name,
                                         int capability) {
  Library& library = library_of(text, capability);
  std::call_once(library.once, [&] { library.status = library.load(text, capability); });
  RETURN_IF_ERROR(library.status);
  cudaKernel_t kernel = nullptr;
  RETURN_IF_FAILED(cudaLibraryGetKernel, &kernel, library.handle, name);
  // Under CUDA_MODULE_LOADING=LAZY this loads it, which the first launch would do otherwise.
  cudaFuncAttributes attributes = {};
  RETURN_IF_FAILED(cudaFuncGetAttributes, &attributes, kernel);
  return kernel;
}

}  // namespace lockstep::cuda

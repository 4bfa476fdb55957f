// A stand-in for the CUDA runtime's loading of what nvrtc.cc has compiled.
#include <bit>

#include <dlfcn.h>

#include "runtime/cuda/rowwise/arguments.h"
#include "test/cuda/emulator/machine.h"
#include "test/cuda/emulator/threads.h"

namespace lockstep::emulator {
namespace {

using cuda::generated::Arguments;

float shuffle_xor(unsigned mask, float value, int distance) {
  const int lane = static_cast<int>(current.thread.x % 32) ^ distance;
  return std::bit_cast<float>(
      static_cast<uint32_t>(shuffle(mask, std::bit_cast<uint32_t>(value), lane)));
}

void sync_warp() {
  meet_warp([](const Lanes& /*lanes*/) {}, nullptr);
}

// The variables are those of shim/generated.h.
void connect(void* library) {
  const auto set = [&]<typename Pointer>(const char* name, Pointer value) {
    *static_cast<Pointer*>(dlsym(library, name)) = value;
  };
  set("emulated_thread", &current.thread);
  set("emulated_block", &current.block);
  set("emulated_shuffle_xor", &shuffle_xor);
  set("emulated_sync_warp", &sync_warp);
  set("emulated_require", &require);
}

// Under the machine's lock.
Kernel& kernel_at(void* address) {
  static std::map<void*, Kernel> kernels;
  const auto bind = [address](const void* argument) -> std::function<void()> {
    return [address, arguments = *static_cast<const Arguments*>(argument)] {
      reinterpret_cast<void (*)(Arguments)>(address)(arguments);
    };
  };
  return kernels.try_emplace(address, Kernel{bind}).first->second;
}

}  // namespace
}  // namespace lockstep::emulator

namespace emulator = lockstep::emulator;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the header abbreviates.
cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* image,
                                cudaJitOption* /*compiler_options*/, void** /*compiler_values*/,
                                unsigned /*compiler_count*/, cudaLibraryOption* /*options*/,
                                void** /*values*/, unsigned /*count*/) {
  const emulator::Machine::Access machine;
  // Eager loading goes to every GPU, and may wait for each.
  for (const auto& [gpu, calls] : machine->unfinished_communication) {
    emulator::require(calls == 0, "no kernel is loaded while NCCL may be waiting");
  }
  ++machine->counts["libraries"];
  // Lazy binding would run on a fiber's small stack.
  void* opened = dlopen(static_cast<const char*>(image), RTLD_NOW);
  if (opened == nullptr) {
    return cudaErrorInvalidKernelImage;
  }
  emulator::connect(opened);
  *library = static_cast<cudaLibrary_t>(opened);
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* kernel, cudaLibrary_t library, const char* name) {
  const emulator::Machine::Access machine;
  void* address = dlsym(library, name);
  if (address == nullptr) {
    return cudaErrorSymbolNotFound;
  }
  *kernel = reinterpret_cast<cudaKernel_t>(&emulator::kernel_at(address));
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* /*kernel*/) {
  const emulator::Machine::Access machine;
  emulator::require(machine->unfinished_communication[emulator::Machine::current_gpu()] == 0,
                    "no kernel is loaded while NCCL may be waiting");
  *attributes = {};
  return cudaSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

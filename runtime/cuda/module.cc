// The module's entry point.
#include "absl/strings/escaping.h"

#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/nccl_transport.h"

namespace lockstep::cuda {
namespace {

constexpr int kOldestGeneration = 8;

class CudaBackEnd final : public BackEnd {
 public:
  absl::StatusOr<int> count_gpus() override {
    int count = 0;
    const cudaError_t result = cudaGetDeviceCount(&count);
    if (result == cudaSuccess && count > 0) {
      return count;
    }
    int driver = 0;
    if (cudaDriverGetVersion(&driver) == cudaSuccess && driver == 0) {
      return failure("this machine has no NVIDIA driver");
    }
    return failure("CUDA finds no GPU that it can use: ",
                   cudaGetErrorString(result == cudaSuccess ? cudaErrorNoDevice : result));
  }

  absl::StatusOr<GpuFacts> describe(int gpu) override {
    ASSIGN_OR_RETURN(const cudaDeviceProp properties, properties_of(gpu));
    size_t free_bytes = 0;
    size_t all_bytes = 0;
    RETURN_IF_FAILED(cudaSetDevice, gpu);
    RETURN_IF_FAILED(cudaMemGetInfo, &free_bytes, &all_bytes);
    return GpuFacts{properties.name,
                    absl::BytesToHexString({properties.uuid.bytes, sizeof(properties.uuid.bytes)}),
                    static_cast<int64_t>(free_bytes),
                    absl::StrCat("sm_", properties.major, properties.minor)};
  }

  absl::StatusOr<std::unique_ptr<Device>> make_device(const GpuOptions& options) override {
    ASSIGN_OR_RETURN(const cudaDeviceProp properties, properties_of(options.gpu));
    return CudaDevice::create(options, properties.name);
  }

  std::vector<std::unique_ptr<Transport>> make_transports(std::span<Device* const> devices,
                                                          const NcclOptions& options) override {
    return make_nccl_transports(devices, options);
  }

 private:
  static absl::StatusOr<cudaDeviceProp> properties_of(int gpu) {
    cudaDeviceProp properties{};
    RETURN_IF_FAILED(cudaGetDeviceProperties, &properties, gpu);
    if (properties.major < kOldestGeneration) {
      return refusal("GPU ", gpu, ", a ", properties.name, ", has compute capability ",
                     properties.major, ".", properties.minor, ", and Lockstep needs ",
                     kOldestGeneration,
                     ".0.\n  Choose others with CUDA_VISIBLE_DEVICES, or set device to cpu.");
    }
    return properties;
  }
};

}  // namespace
}  // namespace lockstep::cuda

lockstep::cuda::BackEnd* lockstep_cuda_back_end() {
  static lockstep::cuda::CudaBackEnd back_end;
  return &back_end;
}

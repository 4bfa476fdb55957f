// The first GPU, as the benchmark drives it: tensors, kernels on a chosen path, and a clock.
#pragma once

#include <functional>
#include <memory>

#include "runtime/cuda/cublas_products.h"
#include "runtime/cuda/rowwise/rowwise_kernels.h"

namespace lockstep::benchmark {

// Prints the message, and ends the process with status 1.
[[noreturn]] void stop(const std::string& message);
void check(cudaError_t result);

enum class Path { kReference, kHopper, kCublas };

struct Difference {
  int64_t count = 0;
  int64_t unwritten = 0;  // Floats that are still poisoned on both sides.
  std::string first;      // The place and the bits of the first that differs.
};

class Gpu final : private cuda::ProductLibrary {
 public:
  // With `multiprocessors` above 0, kernels size their grids for that many.
  Gpu(const std::string& variant, int multiprocessors);

  const cudaDeviceProp& properties() const { return properties_; }
  bool has_hopper_kernels() const;

  // Each tensor is an allocation of its own, so that compute-sanitizer knows where it ends.
  TensorView allocate(ElementType type, const Shape& shape);
  // The bytes are repeated until the tensor is full.
  TensorView upload(ElementType type, const Shape& shape, std::span<const std::byte> bytes);
  void set_bytes(const TensorView& tensor, int value);
  void copy(const TensorView& source, const TensorView& destination);
  std::vector<std::byte> download(const TensorView& tensor);
  Difference compare(const TensorView& expected, const TensorView& found);
  void free_tensors();

  // False if the path is cuBLASLt's, and cuBLASLt did not take all the products of the call.
  bool launch(Path path, const KernelCall& call);
  void wait() const;
  // The median of a few batches of calls, by the host's clock.
  double seconds_of(const std::function<void()>& work) const;

 private:
  bool try_to_multiply(cuda::Queue& queue, const cuda::Product& product) override;
  void download_piece(const TensorView& tensor, int64_t offset, int64_t bytes, std::byte* pinned);

  cudaDeviceProp properties_{};
  cuda::Queue queue_;
  cuda::KernelTable kernels_;
  std::optional<cuda::RowwiseKernels> rowwise_;
  std::unique_ptr<cuda::CublasProducts> cublas_;
  int products_taken_ = 0;
  int products_declined_ = 0;
  std::array<std::byte*, 2> pinned_{};
  std::vector<void*> tensors_;
};

}  // namespace lockstep::benchmark

// The CUDA kernels by name, a family to a file. dialects/tensor/ops.td says what each computes.
// A kernel here is a host function that puts one or more launches on a queue.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include <cuda_runtime_api.h>

#include "runtime/device/operand.h"
#include "runtime/device/update_rules.h"

namespace lockstep::cuda {

struct Product;
struct Queue;

class ProductLibrary {
 public:
  virtual ~ProductLibrary() = default;
  // False leaves the product to our own kernel.
  virtual bool try_to_multiply(Queue& queue, const Product& product) = 0;
};

// The scratch memory has two parts. The first belongs to one product or attention kernel at a
// time, and the second holds what passes between the launches of one kernel.
inline constexpr int64_t kProductScratchBytes = int64_t{64} << 20;
inline constexpr int64_t kPassingScratchBytes = kGpuScratchBytes - kProductScratchBytes;

struct Queue {
  cudaStream_t stream = nullptr;
  std::byte* scratch = nullptr;  // Only the compute stream has it.
  ProductLibrary* library = nullptr;
  std::string error;  // The first.
  int multiprocessors = 1;
  bool uses_hopper = false;
  std::string variant;  // The name of one of tile_variants(), or empty for the usual tiles.

  template <typename Element>
  Element* passing() const {
    return reinterpret_cast<Element*>(scratch + kProductScratchBytes);
  }

  void fail(const std::string& message) { error = error.empty() ? message : error; }
  void check(cudaError_t result) {
    if (result != cudaSuccess) {
      fail(cudaGetErrorString(result));
    }
  }
};

// The tree over the rows of `parts`, as far as `result` reaches. Floats are added in float32, and
// the sum is rounded once.
void sum_parts(Queue& queue, const TensorView& parts, const TensorView& result);

// Another choice of tiles for one of the Hopper kernels. All give the bits of the reference
// kernels, which run where Queue::uses_hopper is false.
struct TileVariant {
  std::string kernel;  // The one to time it with, such as "linear_weight_grad".
  std::string name;
};

// Empty in a build without CUTLASS.
std::vector<TileVariant> tile_variants();

using Kernel = void (*)(Queue& queue, const KernelCall& call);
using KernelTable = std::unordered_map<std::string, Kernel>;

KernelTable attention_kernels();
KernelTable elementwise_kernels();
KernelTable expert_kernels();
KernelTable head_kernels();
KernelTable linear_kernels();
KernelTable lookup_kernels();
KernelTable movement_kernels();
KernelTable optimizer_kernels();
KernelTable rotary_kernels();
KernelTable sampling_kernels();

// The live parts of a tensor. Rows that touch are joined, so that they take one launch.
using Runs = absl::InlinedVector<LiveRun, 8>;
Runs joined_runs(const TensorView& view);
// The same in tokens, counted through all rows.
Runs token_runs(const TensorView& view);

void clear_live(Queue& queue, const TensorView& view);

}  // namespace lockstep::cuda

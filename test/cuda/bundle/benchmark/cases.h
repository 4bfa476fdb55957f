// The kernels of one layer and of the head, with the operands that a job gives them.
#pragma once

#include "test/cuda/bundle/benchmark/gpu.h"

namespace lockstep::benchmark {

struct Model {
  std::string name;
  int64_t tokens, width, intermediate, heads, key_heads, head_size, vocabulary;
};

// "1b", "7b" or "small".
Model model_named(const std::string& name);

struct Case {
  std::string kernel;
  std::string name;  // Such as "1b/linear/down".
  double flops = 0;  // Zero for a kernel that memory bounds.
  // Allocates and fills the inputs. The outputs have only types and shapes.
  std::function<KernelCall(Gpu&)> make;
};

std::vector<Case> cases_of(const Model& model);

// The call with outputs of its own: zeros where it adds, and poison elsewhere.
KernelCall with_fresh_outputs(Gpu& gpu, KernelCall call);
// The call as fast numerics make it, which cuBLASLt can take: one grain, and sums in float32.
KernelCall as_fast(KernelCall call);

TensorView upload_floats(Gpu& gpu, ElementType type, const Shape& shape,
                         const std::vector<float>& values);
// Normally distributed, and the same in every run.
TensorView random_tensor(Gpu& gpu, ElementType type, const Shape& shape, float deviation = 1,
                         float mean = 0);

}  // namespace lockstep::benchmark

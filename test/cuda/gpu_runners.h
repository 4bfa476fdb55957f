#pragma once

#include <memory>

#include "runtime/device/device.h"
#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {

struct Gpu {
  std::unique_ptr<Device> device;
  std::span<std::byte> arena;
};

bool is_emulated();

// Made once. `index` wraps around the GPUs that there are.
Gpu& gpu_with(int index, ElementType precision, bool is_exact, bool uses_cublas);

Tensors run_on(Gpu& gpu, KernelCall call, const Tensors& inputs, Tensors outputs);

}  // namespace lockstep::testing

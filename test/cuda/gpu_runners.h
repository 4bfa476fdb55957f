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

struct GpuChoice {
  int index = 0;  // It wraps around the GPUs that there are.
  ElementType precision = ElementType::kFloat32;
  bool is_exact = true;
  std::string kernels = "reference";  // As LOCKSTEP_CUDA_KERNELS.

  auto operator<=>(const GpuChoice&) const = default;
};

// Made once.
Gpu& gpu_with(const GpuChoice& choice);

// From this one on, the emulated GPUs are H100s.
inline constexpr int kFirstHopper = 3;

Tensors run_on(Gpu& gpu, KernelCall call, const Tensors& inputs, Tensors outputs);

}  // namespace lockstep::testing

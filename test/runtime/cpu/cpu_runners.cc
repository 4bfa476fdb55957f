// The kernel suite on every instruction set that this processor has, and on AVX-512's tile shape.
#include <gtest/gtest.h>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/simd/generic_target.h"
#include "runtime/cpu/simd/instantiate.h"
#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {
namespace {

// In generic vectors, so that its indexing is tested on any processor.
struct Tag;
using SixteenFloats = float __attribute__((vector_size(64)));
constexpr cpu::Primitives kWide =
    cpu::simd::instantiate<cpu::simd::GenericTarget<Tag, SixteenFloats, 6, 4>>("wide");

// Each tensor is a heap block of its own, so that the address sanitizer sees an overrun.
Tensors run_on(const cpu::DeviceOptions& options, KernelCall call, Tensors inputs,
               Tensors outputs) {
  std::vector<std::byte> workspace(kWorkspaceBytes, std::byte{0xff});
  call.workspace = workspace;
  std::ranges::transform(inputs, std::back_inserter(call.inputs), &HostTensor::view);
  std::ranges::transform(outputs, std::back_inserter(call.outputs), &HostTensor::view);
  EXPECT_EQ(cpu::make_device(options)->launch(Stream::kCompute, call), absl::OkStatus());
  return outputs;
}

}  // namespace

bool has_tensor_cores() { return false; }

std::vector<Runner> all_runners(ElementType /*precision*/) {
  std::vector<Runner> runners;
  const auto add = [&](const cpu::Primitives* primitives, int threads) {
    runners.push_back({primitives->name,
                       std::bind_front(run_on, cpu::DeviceOptions{primitives, threads, false})});
  };
  add(cpu::supported_primitives().front(), 1);
  add(&kWide, 2);
  for (const cpu::Primitives* primitives : cpu::supported_primitives()) {
    add(primitives, 3);
  }
  return runners;
}

}  // namespace lockstep::testing

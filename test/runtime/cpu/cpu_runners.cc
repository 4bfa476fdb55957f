// The kernel suite on every instruction set that this processor has, and on AVX-512's tile shape.
// Each kind of bfloat16 unit has bits of its own, and so a run of its own: see CMakeLists.txt.
#include <gtest/gtest.h>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/simd/generic_target.h"
#include "runtime/cpu/simd/instantiate.h"
#include "runtime/cpu/simd/tile_unit_product.h"
#include "test/runtime/cpu/tile_unit_model.h"
#include "test/runtime/kernels/kernel_runner.h"
#include "test/runtime/rowwise/random_expression.h"

namespace lockstep::testing {
namespace {

// In generic vectors, so that its indexing is tested on any processor.
struct Tag;
using SixteenFloats = float __attribute__((vector_size(64)));
using WideTarget = cpu::simd::GenericTarget<Tag, SixteenFloats, 6, 4>;
constexpr cpu::Primitives kWide = cpu::simd::instantiate<WideTarget>("wide");
constexpr cpu::Primitives kTileModel = [] {
  cpu::Primitives primitives = cpu::simd::instantiate<WideTarget>("tile_model");
  primitives.multiply_pairs = cpu::simd::multiply_on_tile_unit<WideTarget, TileUnitModel>;
  return primitives;
}();

// Null in the run that leaves bfloat16 units out.
const cpu::Primitives* chosen_unit() {
  // NOLINTBEGIN(concurrency-mt-unsafe): only the main thread comes here.
  const char* name = std::getenv("LOCKSTEP_TEST_UNIT");
  if (name == nullptr || name == std::string(kTileModel.name)) {
    return name == nullptr ? nullptr : &kTileModel;
  }
  const absl::StatusOr<const cpu::Primitives*> unit = cpu::select_primitives(name);
  constexpr int kSkipped = 77;
  if (!unit.ok()) {
    std::exit(kSkipped);
  }
  // NOLINTEND(concurrency-mt-unsafe)
  return *unit;
}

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

bool has_tensor_cores() { return chosen_unit() != nullptr; }

int expressions_to_run() { return kRandomExpressions; }

std::vector<Runner> all_runners(ElementType precision) {
  std::vector<Runner> runners;
  const auto add = [&](const cpu::Primitives* primitives, int threads) {
    runners.push_back({primitives->name,
                       std::bind_front(run_on, cpu::DeviceOptions{primitives, threads, false})});
  };
  if (has_tensor_cores()) {
    add(chosen_unit(), 1);
    add(chosen_unit(), 3);
    return runners;
  }
  std::vector<const cpu::Primitives*> supported = cpu::supported_primitives();
  std::erase_if(supported, [&](const cpu::Primitives* primitives) {
    return precision == ElementType::kBfloat16 && primitives->multiply_pairs != nullptr;
  });
  add(supported.front(), 1);
  add(&kWide, 2);
  for (const cpu::Primitives* primitives : supported) {
    add(primitives, 3);
  }
  return runners;
}

}  // namespace lockstep::testing

// The three products of a linear layer at SmolLM2-135M's shapes, on all cores.
#include <benchmark/benchmark.h>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/machine.h"

namespace lockstep {
namespace {

constexpr int64_t kTokens = 320;
// Each launch takes the next layer's weights, which are then in memory and not in a cache.
constexpr int64_t kLayers = 64;

enum class Pass { kForward, kInputGradient, kWeightGradient };

template <Pass kPass>
void linear_layer(benchmark::State& state) {
  const int64_t inputs = state.range(0);
  const int64_t outputs = state.range(1);
  const auto device =
      cpu::make_device({cpu::supported_primitives().front(), cpu::available_cores(), true});
  const int64_t weight_bytes = inputs * outputs * 8;
  const int64_t bytes = kLayers * weight_bytes + kTokens * (inputs + outputs) * 4 + 16;
  std::byte* arena = *device->allocate_arena(bytes);
  std::fill_n(arena, bytes, std::byte{0});
  const TensorView input = {
      arena + kLayers * weight_bytes, ElementType::kFloat32, {1, kTokens, inputs}};
  const TensorView output = {input.data + input.bytes(), input.type, {1, kTokens, outputs}};
  const TensorView fault = {output.data + output.bytes(), ElementType::kInt64, {1}};
  const TensorView rows = {fault.data + fault.bytes(), fault.type, {}};
  *rows.as<int64_t>() = 1;
  int64_t layer = 0;
  while (state.KeepRunning()) {
    const TensorView weight = {arena + layer++ % kLayers * weight_bytes,
                               kPass == Pass::kWeightGradient ? fault.type : input.type,
                               {outputs, inputs}};
    const KernelCall calls[] = {
        {"linear", {input, weight}, {output}, {{"grains", state.range(2)}}},
        {"linear_input_grad", {output, weight}, {input}, {{"grains", state.range(3)}}},
        {"linear_weight_grad", {output, input, rows}, {weight, fault}, {{"writers", 1}}}};
    benchmark::DoNotOptimize(device->launch(Stream::kCompute, calls[static_cast<int>(kPass)]));
  }
  state.counters["FLOP"] = {2.0 * kTokens * inputs * outputs,
                            benchmark::Counter::kIsIterationInvariantRate};
}

// Inputs, outputs, and the grains of each.
void shapes(benchmark::internal::Benchmark* benchmark) {
  benchmark->Args({576, 576, 1, 3})->Args({576, 192, 1, 3})->Args({576, 1536, 1, 3});
  benchmark->Args({1536, 576, 3, 1})->UseRealTime();
}

// NOLINTBEGIN(bugprone-throwing-static-initialization): this is how benchmarks register.
BENCHMARK(linear_layer<Pass::kForward>)->Apply(shapes);
BENCHMARK(linear_layer<Pass::kInputGradient>)->Apply(shapes);
BENCHMARK(linear_layer<Pass::kWeightGradient>)->Apply(shapes);
// NOLINTEND(bugprone-throwing-static-initialization)

}  // namespace
}  // namespace lockstep

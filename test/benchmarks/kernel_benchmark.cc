// kernel_benchmark [THREADS [TOKENS [bf16]]] times the products of a linear layer at SmolLM2-135M's
// shapes against the float32 FMA peak. The two take turns, so that a drifting machine slows both.
#include <chrono>
#include <iostream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"

#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/kernels/kernels.h"
#include "runtime/cpu/machine.h"

namespace lockstep::cpu {
namespace {

// Each launch takes the next layer's weights, which are then in memory and not in a cache.
constexpr int64_t kWeightBytes = int64_t{192} << 20;
constexpr int64_t kActivationBytes = int64_t{48} << 20;
constexpr int kLaunches = 41;

struct Layer {
  int64_t inputs, outputs, input_grains, output_grains;
  int count;  // In one block of the model.
};
constexpr Layer kLayers[] = {{576, 576, 1, 3, 1},
                             {576, 192, 1, 3, 2},
                             {576, 576, 3, 1, 1},
                             {576, 1536, 1, 3, 2},
                             {1536, 576, 3, 1, 1}};

double seconds_of(absl::FunctionRef<void()> work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

class Bench {
 public:
  Bench(int threads, int64_t tokens, ElementType type)
      : device_(make_device({supported_primitives().front(), 1, false})),
        workers_(*supported_primitives().front(), threads, true),
        tokens_(tokens),
        type_(type),
        arena_(device_->allocate_arena(kWeightBytes + 2 * kActivationBytes).value()) {
    // Bytes that are small, ordinary numbers in every type.
    std::fill_n(arena_, kWeightBytes + 2 * kActivationBytes, std::byte{0x3a});
  }

  void run() {
    double flops = 0;
    double flops_at_peak = 0;
    for (int pass = 0; pass < 3; ++pass) {
      for (const Layer& layer : kLayers) {
        const double own = 2.0 * tokens_ * layer.inputs * layer.outputs;
        const auto [seconds, peak] = measure(layer, pass);
        std::cout << absl::StrFormat("%-19s %4d -> %4d  %5.0f GFLOP/s, %3.0f%% of %.0f\n",
                                     call_for(layer, pass).kernel, layer.inputs, layer.outputs,
                                     own / seconds / 1e9, 100 * own / seconds / peak, peak / 1e9);
        flops += layer.count * own;
        flops_at_peak += layer.count * seconds * peak;
      }
    }
    std::cout << absl::StrFormat("All products of a block, on %s: %.3f of the float32 peak\n",
                                 workers_.primitives().name, flops / flops_at_peak);
  }

 private:
  KernelCall call_for(const Layer& layer, int pass) {
    const TensorView input = {arena_ + kWeightBytes, type_, {1, tokens_, layer.inputs}};
    const TensorView output = {input.data + kActivationBytes, type_, {1, tokens_, layer.outputs}};
    const TensorView fault = {reinterpret_cast<std::byte*>(&fault_), ElementType::kInt64, {1}};
    const TensorView rows = {reinterpret_cast<std::byte*>(&rows_), fault.type, {}};
    TensorView weight = {arena_, pass == 2 ? fault.type : type_, {layer.outputs, layer.inputs}};
    offset_ = offset_ + 2 * weight.bytes() < kWeightBytes ? offset_ : 0;
    weight.data += std::exchange(offset_, offset_ + weight.bytes());
    if (pass == 2) {
      return {"linear_weight_grad", {output, input, rows}, {weight, fault}, {{"writers", 1}}};
    }
    return pass == 0
               ? KernelCall{"linear", {input, weight}, {output}, {{"grains", layer.input_grains}}}
               : KernelCall{"linear_input_grad",
                            {output, weight},
                            {input},
                            {{"grains", layer.output_grains}}};
  }

  // The median seconds of a launch, and FLOPs a second at the peak.
  std::pair<double, double> measure(const Layer& layer, int pass) {
    std::fill_n(arena_ + kWeightBytes, 4 * tokens_ * layer.inputs, std::byte{0x3a});
    std::fill_n(arena_ + kWeightBytes + kActivationBytes, 4 * tokens_ * layer.outputs,
                std::byte{0x3a});
    std::vector<double> times;
    std::vector<double> peaks;
    for (int launch = 0; launch < kLaunches; ++launch) {
      const KernelCall call = call_for(layer, pass);
      times.push_back(seconds_of([&] { kernels_.at(call.kernel)(workers_, call); }));
      std::atomic<double> flops = 0;
      const double seconds = seconds_of([&] {
        workers_.for_each_task(workers_.threads(), [&](int64_t /*task*/, Scratch& /*scratch*/) {
          flops += workers_.primitives().saturate(100000);
        });
      });
      peaks.push_back(flops / seconds);
    }
    LOCKSTEP_CHECK(fault_ == 0);
    return {median(times), median(peaks)};
  }

  const KernelTable kernels_ = all_kernels();
  std::unique_ptr<Device> device_;
  Workers workers_;
  int64_t tokens_;
  ElementType type_;
  std::byte* arena_;
  int64_t offset_ = 0;
  int64_t fault_ = 0;
  int64_t rows_ = 1;
};

}  // namespace
}  // namespace lockstep::cpu

int main(int count, char** values) {  // NOLINT(bugprone-exception-escape)
  using lockstep::ElementType;
  int threads = lockstep::cpu::available_cores();
  int64_t tokens = 512;
  if ((count > 1 && !absl::SimpleAtoi(values[1], &threads)) ||
      (count > 2 && !absl::SimpleAtoi(values[2], &tokens)) || threads < 1 || tokens < 1 ||
      tokens > 8192) {
    std::cerr << "Usage: kernel_benchmark [THREADS [TOKENS, up to 8192 [bf16]]]\n";
    return 2;
  }
  lockstep::cpu::Bench(threads, tokens, count > 3 ? ElementType::kBfloat16 : ElementType::kFloat32)
      .run();
}

// The CPU kernels by name, a family to a file. dialects/tensor/ops.td says what each computes.
#pragma once

#include <cmath>
#include <string>
#include <unordered_map>

#include "runtime/cpu/workers.h"
#include "runtime/device/kernel_call.h"

namespace lockstep::cpu {

using Kernel = void (*)(Workers& workers, const KernelCall& call);
using KernelTable = std::unordered_map<std::string, Kernel>;

KernelTable attention_kernels();
KernelTable elementwise_kernels();
KernelTable head_kernels();
KernelTable linear_kernels();
KernelTable lookup_kernels();
KernelTable movement_kernels();
KernelTable norm_kernels();
KernelTable optimizer_kernels();
KernelTable rotary_kernels();

// The last input and the last two outputs of a kernel that adds to a weight gradient.
class GradientSum {
 public:
  explicit GradientSum(const KernelCall& call)
      : sum_(call.outputs[call.outputs.size() - 2]),
        fault_(*call.outputs.back().as<int64_t>()),
        // If every contribution of a step is below this, no sum of them can overflow.
        limit_(static_cast<float>(std::ldexp(1 - 0x1p-20, 63 - kFixedPointBits) /
                                  call.number("writers") / *call.inputs.back().as<int64_t>())) {}

  FixedPointRows from_row(int64_t row) const {
    return {sum_.as<int64_t>() + row * sum_.shape.back(), sum_.shape.back(), limit_};
  }

  // Any thread may call it.
  void report(bool in_range) const {
    if (!in_range) {
      std::atomic_ref(fault_).store(1);
    }
  }

 private:
  const TensorView& sum_;
  int64_t& fault_;
  float limit_;
};

}  // namespace lockstep::cpu

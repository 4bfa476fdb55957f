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

// The last inputs and the last two outputs of a kernel that adds to a weight gradient.
class GradientSum {
 public:
  explicit GradientSum(const KernelCall& call) : fault_(*call.outputs.back().as<int64_t>()) {
    const TensorView& sum = call.outputs[call.outputs.size() - 2];
    rows_ = {sum.data, sum.type, sum.shape.back() * element_bytes(sum.type), INFINITY};
    if (sum.type != ElementType::kInt64) {
      return;
    }
    const bool is_scaled = call.inputs.back().type == ElementType::kFloat32;
    const double loss_scale = is_scaled ? *call.inputs.back().as<float>() : 1;
    const int64_t contributions = *call.inputs.end()[is_scaled ? -2 : -1].as<int64_t>();
    // If every contribution of a step is below this, no sum of them can overflow.
    rows_.limit = static_cast<float>(std::ldexp(1 - 0x1p-20, 63 - kFixedPointBits) * loss_scale /
                                     call.number("writers") / contributions);
    rows_.scale = std::ldexp(1 / loss_scale, kFixedPointBits);
  }

  GradientRows from(int64_t row, int64_t column = 0) const {
    GradientRows rows = rows_;
    rows.data += row * rows.stride_bytes + column * element_bytes(rows.type);
    return rows;
  }

  // Any thread may call it.
  void report(bool in_range) const {
    if (!in_range) {
      std::atomic_ref(fault_).store(1);
    }
  }

 private:
  int64_t& fault_;
  GradientRows rows_;
};

}  // namespace lockstep::cpu

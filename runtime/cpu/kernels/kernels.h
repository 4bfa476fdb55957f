// The CPU kernels by name, a family to a file. dialects/tensor/ops.td says what each computes.
#pragma once

#include <cmath>
#include <string>
#include <unordered_map>

#include "runtime/cpu/workers.h"
#include "runtime/device/update_rules.h"

namespace lockstep::cpu {

using Kernel = void (*)(Workers& workers, const KernelCall& call);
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
KernelTable rowwise_kernels();
KernelTable sampling_kernels();
KernelTable all_kernels();

// The last inputs and the last two outputs of a kernel that adds to a weight gradient.
class GradientSum {
 public:
  explicit GradientSum(const KernelCall& call) {
    const TensorView& sum = GradientRule::sum_of(call);
    const GradientRule rule = GradientRule::of(call);
    rows_ = {sum.data,     sum.type,     sum.shape.back() * element_bytes(sum.type),
             rule.limit(), rule.scale(), rule.fault};
  }

  GradientRows from(int64_t row, int64_t column = 0) const {
    GradientRows rows = rows_;
    rows.data += row * rows.stride_bytes + column * element_bytes(rows.type);
    return rows;
  }

 private:
  GradientRows rows_;
};

}  // namespace lockstep::cpu

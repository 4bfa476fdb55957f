// The scalar arithmetic between a contribution to a gradient and the new weight, for every device.
#pragma once

#include <cmath>

#include "common/numerics.h"
#include "runtime/device/everywhere.h"
#include "runtime/device/kernel_call.h"

namespace lockstep {

inline constexpr double kFixedPointOne = int64_t{1} << kFixedPointBits;

// From the last inputs and outputs of a kernel that adds to a weight's gradient. It points into
// device memory.
struct GradientRule {
  int64_t* fault = nullptr;
  const int64_t* contributions = nullptr;  // Null unless the gradient is in fixed point.
  const float* loss_scale = nullptr;
  double writers = 1;

  static const TensorView& sum_of(const KernelCall& call) { return call.outputs.end()[-2]; }

  static GradientRule of(const KernelCall& call) {
    GradientRule rule = {call.outputs.back().as<int64_t>()};
    if (sum_of(call).type == ElementType::kInt64) {
      const bool is_scaled = call.inputs.back().type == ElementType::kFloat32;
      rule.contributions = call.inputs.end()[is_scaled ? -2 : -1].as<int64_t>();
      rule.loss_scale = is_scaled ? call.inputs.back().as<float>() : nullptr;
      rule.writers = call.number("writers");
    }
    return rule;
  }

  // If every contribution of a step is below this, no sum of them can overflow.
  LOCKSTEP_EVERYWHERE float limit() const {
    constexpr double kRange = (1 - 0x1p-20) * (0x1p63 / kFixedPointOne);
    return contributions == nullptr ? INFINITY
                                    : static_cast<float>(kRange * lift() / writers /
                                                         static_cast<double>(*contributions));
  }

  // From a contribution to fixed point.
  LOCKSTEP_EVERYWHERE double scale() const { return 1 / lift() * kFixedPointOne; }

  LOCKSTEP_EVERYWHERE double lift() const { return loss_scale != nullptr ? *loss_scale : 1; }
};

struct Clipping {
  float norm;
  float scale;
};

LOCKSTEP_EVERYWHERE inline Clipping clip(double squares, bool has_fault, double loss_scale,
                                         double max_norm) {
  const double norm = std::sqrt(squares) / loss_scale;
  if (has_fault || std::isnan(norm)) {
    return {NAN, NAN};
  }
  const double scale = (max_norm > 0 && norm > max_norm ? max_norm / norm : 1) / loss_scale;
  return {static_cast<float>(norm), static_cast<float>(scale)};
}

struct AdamStep {
  float gradient_scale, decay, one_minus_beta1, beta2, one_minus_beta2;
  float step_size, inverse_root_correction, epsilon;

  // Always inlined, so that each instruction set's loop has a copy of its own.
  [[gnu::always_inline]] LOCKSTEP_EVERYWHERE inline void apply(float raw_gradient, float& weight,
                                                               float& first, float& second) const {
    const float gradient = raw_gradient * gradient_scale;
    first += (gradient - first) * one_minus_beta1;
    second = second * beta2 + gradient * gradient * one_minus_beta2;
    weight =
        weight * decay - step_size * first / (sqrtf(second) * inverse_root_correction + epsilon);
  }
};

// The scalars of an `adamw` call. It points into device memory.
struct AdamRule {
  explicit AdamRule(const KernelCall& call)
      : scale(call.inputs.end()[-3].as<float>()),
        learning_rate(call.inputs.end()[-2].as<float>()),
        update_number(call.inputs.back().as<int32_t>()),
        beta1(call.number("beta1")),
        beta2(call.number("beta2")),
        epsilon(call.number("epsilon")),
        weight_decay(call.number("weight_decay")) {}

  LOCKSTEP_EVERYWHERE AdamStep step() const {
    const double rate = *learning_rate;
    const double update = *update_number;
    return {*scale,
            static_cast<float>(1 - rate * weight_decay),
            static_cast<float>(1 - beta1),
            static_cast<float>(beta2),
            static_cast<float>(1 - beta2),
            static_cast<float>(rate / (1 - std::pow(beta1, update))),
            static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, update))),
            static_cast<float>(epsilon)};
  }

  const float* scale;
  const float* learning_rate;
  const int32_t* update_number;
  double beta1, beta2, epsilon, weight_decay;
};

}  // namespace lockstep

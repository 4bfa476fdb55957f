// What ends a step: exact sums, the gradient norm and AdamW.
#include <algorithm>
#include <limits>
#include <mutex>
#include <numeric>

#include "runtime/cpu/kernels/kernels.h"
#include "runtime/device/wide_sum.h"

namespace lockstep::cpu {
namespace {

void accumulate(Workers& workers, const KernelCall& call,
                absl::FunctionRef<void(WideSum&, int64_t offset, int64_t count)> add_piece) {
  std::mutex total_mutex;
  workers.for_each_piece(call.inputs[0], [&](int64_t offset, int64_t count) {
    WideSum partial;
    add_piece(partial, offset, count);
    const std::lock_guard lock(total_mutex);
    call.outputs[0].as<WideSum>()->merge(partial);
  });
}

void accumulate_sum(Workers& workers, const KernelCall& call) {
  accumulate(workers, call, [&](WideSum& sum, int64_t offset, int64_t count) {
    for (const float term : std::span(call.inputs[0].as<float>() + offset, count)) {
      sum.add(term);
    }
  });
}

void accumulate_float_squares(Workers& workers, const KernelCall& call) {
  std::mutex total_mutex;
  workers.for_each_float_piece(call.inputs[0], [&](Floats& floats, int64_t offset, int64_t count) {
    constexpr int64_t kPartials = 8;
    std::array<double, kPartials> partials{};
    const float* values = floats.read(call.inputs[0], offset, count);
    for (int64_t i = 0; i < count; ++i) {
      partials[i % kPartials] += double{values[i]} * values[i];
    }
    const std::lock_guard lock(total_mutex);
    call.outputs[0].as<WideSum>()->add(
        static_cast<float>(std::accumulate(partials.begin(), partials.end(), 0.0)));
  });
}

void accumulate_squares(Workers& workers, const KernelCall& call) {
  if (call.inputs[0].type != ElementType::kInt64) {
    accumulate_float_squares(workers, call);
    return;
  }
  accumulate(workers, call, [&](WideSum& sum, int64_t offset, int64_t count) {
    sum.add_squares(call.inputs[0].as<int64_t>() + offset, count);
  });
}

void clip_scale(Workers& /*workers*/, const KernelCall& call) {
  const std::span faults(call.inputs[1].as<int64_t>(), call.inputs[1].elements());
  const double loss_scale = call.inputs.size() > 2 ? *call.inputs[2].as<float>() : 1;
  double norm = std::sqrt(call.inputs[0].as<WideSum>()->value()) / loss_scale;
  const double limit = call.number("max_norm");
  double scale = (limit > 0 && norm > limit ? limit / norm : 1) / loss_scale;
  if (std::isnan(norm) || std::ranges::any_of(faults, [](int64_t fault) { return fault != 0; })) {
    norm = scale = std::numeric_limits<double>::quiet_NaN();
  }
  *call.outputs[0].as<float>() = static_cast<float>(norm);
  *call.outputs[1].as<float>() = static_cast<float>(scale);
}

void adamw(Workers& workers, const KernelCall& call) {
  const float scale = *call.inputs[1].as<float>();
  if (std::isnan(scale)) {
    return;
  }
  const double rate = *call.inputs[2].as<float>();
  const double update = *call.inputs[3].as<int32_t>();
  const double beta1 = call.number("beta1");
  const double beta2 = call.number("beta2");
  const AdamStep step = {
      .gradient_scale = scale,
      .decay = static_cast<float>(1 - rate * call.number("weight_decay")),
      .one_minus_beta1 = static_cast<float>(1 - beta1),
      .beta2 = static_cast<float>(beta2),
      .one_minus_beta2 = static_cast<float>(1 - beta2),
      .step_size = static_cast<float>(rate / (1 - std::pow(beta1, update))),
      .inverse_root_correction = static_cast<float>(1 / std::sqrt(1 - std::pow(beta2, update))),
      .epsilon = static_cast<float>(call.number("epsilon"))};
  const TensorView& gradient = call.inputs[0];
  workers.for_each_float_piece(gradient, [&](Floats& floats, int64_t offset, int64_t count) {
    workers.primitives().adamw(
        step, floats.read(gradient, offset, count), count, call.outputs[0].as<float>() + offset,
        call.outputs[1].as<float>() + offset, call.outputs[2].as<float>() + offset);
  });
}

}  // namespace

KernelTable optimizer_kernels() {
  return {{"accumulate_sum", accumulate_sum},
          {"accumulate_squares", accumulate_squares},
          {"clip_scale", clip_scale},
          {"adamw", adamw}};
}

}  // namespace lockstep::cpu

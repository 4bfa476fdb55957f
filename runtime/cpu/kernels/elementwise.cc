#include <algorithm>
#include <functional>

#include "runtime/cpu/kernels/kernels.h"

namespace lockstep::cpu {
namespace {

void fill(Workers& workers, const TensorView& result, float value) {
  workers.for_each_piece(result, [&](int64_t offset, int64_t count) {
    std::fill_n(result.as<float>() + offset, count, value);
  });
}

void constant(Workers& workers, const KernelCall& call) {
  fill(workers, call.outputs[0], static_cast<float>(call.number("value")));
}

void broadcast(Workers& workers, const KernelCall& call) {
  fill(workers, call.outputs[0], *call.inputs[0].as<float>());
}

template <typename Function>
void binary(Workers& workers, const KernelCall& call) {
  workers.for_each_piece(call.outputs[0], [&](int64_t offset, int64_t count) {
    const float* left = call.inputs[0].as<float>() + offset;
    std::transform(left, left + count, call.inputs[1].as<float>() + offset,
                   call.outputs[0].as<float>() + offset, Function());
  });
}

// The loss sees a handful of values a row, so these two can afford doubles.
void log_sigmoid(Workers& workers, const KernelCall& call) {
  workers.for_each_piece(call.outputs[0], [&](int64_t offset, int64_t count) {
    const float* input = call.inputs[0].as<float>() + offset;
    std::transform(input, input + count, call.outputs[0].as<float>() + offset, [](double x) {
      return static_cast<float>(std::min(x, 0.0) - std::log1p(std::exp(-std::abs(x))));
    });
  });
}

struct LogSigmoidGradient {
  float operator()(double x, double gradient) const {
    return static_cast<float>(gradient / (1 + std::exp(x)));
  }
};

// Serves SiLU too, which lacks the `up` operand and its gradient.
template <bool kHasUp>
void swiglu(Workers& workers, const KernelCall& call) {
  workers.for_each_piece(call.outputs[0], [&](int64_t offset, int64_t count) {
    workers.primitives().swiglu(call.inputs[0].as<float>() + offset,
                                kHasUp ? call.inputs[1].as<float>() + offset : nullptr, count,
                                call.outputs[0].as<float>() + offset);
  });
}

template <bool kHasUp>
void swiglu_grad(Workers& workers, const KernelCall& call) {
  workers.for_each_piece(call.outputs[0], [&](int64_t offset, int64_t count) {
    workers.primitives().swiglu_gradients(
        call.inputs[0].as<float>() + offset, kHasUp ? call.inputs[1].as<float>() + offset : nullptr,
        call.inputs.back().as<float>() + offset, count, call.outputs[0].as<float>() + offset,
        kHasUp ? call.outputs[1].as<float>() + offset : nullptr);
  });
}

}  // namespace

KernelTable elementwise_kernels() {
  return {{"constant", constant},
          {"broadcast", broadcast},
          {"add", binary<std::plus<float>>},
          {"subtract", binary<std::minus<float>>},
          {"multiply", binary<std::multiplies<float>>},
          {"greater", binary<std::greater<float>>},
          {"log_sigmoid", log_sigmoid},
          {"log_sigmoid_grad", binary<LogSigmoidGradient>},
          {"silu", swiglu<false>},
          {"silu_grad", swiglu_grad<false>},
          {"swiglu", swiglu<true>},
          {"swiglu_grad", swiglu_grad<true>}};
}

}  // namespace lockstep::cpu

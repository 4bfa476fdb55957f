#include <algorithm>
#include <functional>

#include "runtime/cpu/kernels/kernels.h"
#include "runtime/device/dropout.h"

namespace lockstep::cpu {
namespace {

// The same elements of each of a call's tensors.
struct Piece {
  const KernelCall& call;
  Floats& floats;
  int64_t offset;
  int64_t count;

  const float* input(size_t index) const { return floats.read(call.inputs[index], offset, count); }
  float* output(size_t index) const { return floats.write(call.outputs[index], offset, count); }
};

void map(Workers& workers, const KernelCall& call, absl::FunctionRef<void(const Piece&)> compute) {
  workers.for_each_float_piece(call.outputs[0], [&](Floats& floats, int64_t offset, int64_t count) {
    compute({call, floats, offset, count});
  });
}

void fill(Workers& workers, const KernelCall& call, float value) {
  map(workers, call, [&](const Piece& piece) { std::fill_n(piece.output(0), piece.count, value); });
}

void constant(Workers& workers, const KernelCall& call) {
  fill(workers, call, static_cast<float>(call.number("value")));
}

void broadcast(Workers& workers, const KernelCall& call) {
  fill(workers, call, *call.inputs[0].as<float>());
}

void convert(Workers& workers, const KernelCall& call) {
  map(workers, call,
      [](const Piece& piece) { std::copy_n(piece.input(0), piece.count, piece.output(0)); });
}

template <typename Function>
void binary(Workers& workers, const KernelCall& call) {
  map(workers, call, [](const Piece& piece) {
    const float* left = piece.input(0);
    std::transform(left, left + piece.count, piece.input(1), piece.output(0), Function());
  });
}

void add(Workers& workers, const KernelCall& call) {
  map(workers, call, [&](const Piece& piece) {
    workers.primitives().add(piece.input(0), piece.input(1), piece.count, piece.output(0));
  });
}

// The loss sees a handful of values a row, so its functions can afford doubles.
template <double (*kFunction)(double)>
void unary(Workers& workers, const KernelCall& call) {
  map(workers, call, [](const Piece& piece) {
    const float* input = piece.input(0);
    std::transform(input, input + piece.count, piece.output(0),
                   [](float x) { return static_cast<float>(kFunction(x)); });
  });
}

double exponential(double x) { return std::exp(x); }
double log_sigmoid(double x) { return std::min(x, 0.0) - std::log1p(std::exp(-std::abs(x))); }
double log_complement(double x) { return std::log(-std::expm1(x)); }

void add_bias(Workers& workers, const KernelCall& call) {
  const TensorView& input = call.inputs[0];
  workers.for_each_token(input, [&](Floats& floats, int64_t row, int64_t token) {
    const float* values = floats.read_token(input, row, token);
    std::transform(values, values + input.width(), floats.read_all(call.inputs[1]),
                   floats.write_token(call.outputs[0], row, token), std::plus<>());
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
  map(workers, call, [&](const Piece& piece) {
    workers.primitives().swiglu(call.outputs[0].type, piece.input(0),
                                kHasUp ? piece.input(1) : nullptr, piece.count, piece.output(0));
  });
}

template <bool kHasUp>
void swiglu_grad(Workers& workers, const KernelCall& call) {
  map(workers, call, [&](const Piece& piece) {
    workers.primitives().swiglu_gradients(call.outputs[0].type, piece.input(0),
                                          kHasUp ? piece.input(1) : nullptr,
                                          piece.input(kHasUp ? 2 : 1), piece.count, piece.output(0),
                                          kHasUp ? piece.output(1) : nullptr);
  });
}

template <bool kIsGradient>
void gelu(Workers& workers, const KernelCall& call) {
  map(workers, call, [&](const Piece& piece) {
    workers.primitives().gelu(piece.input(0), kIsGradient ? piece.input(1) : nullptr, piece.count,
                              piece.output(0));
  });
}

void dropout(Workers& workers, const KernelCall& call) {
  const TensorView& input = call.inputs[0];
  const int64_t width = input.width();
  const DropoutRule rule(call);
  workers.for_each_token(input, [&](Floats& floats, int64_t row, int64_t token) {
    const uint32_t seed = rule.seed(call.inputs[1].offset_of(row, token));
    const float* values = floats.read_token(input, row, token);
    float* result = floats.write_token(call.outputs[0], row, token);
    for (int64_t feature = 0; feature < width; ++feature) {
      result[feature] = values[feature] * rule.factor(seed, call.shard_index * width + feature);
    }
  });
}

void add_to(Workers& workers, const KernelCall& call) {
  const TensorView& sum = call.outputs[0];
  if (sum.type != ElementType::kInt64) {
    map(workers, call, [&](const Piece& piece) {
      const float* earlier = piece.floats.read(sum, piece.offset, piece.count);
      std::transform(earlier, earlier + piece.count, piece.input(0), piece.output(0),
                     std::plus<>());
    });
    return;
  }
  workers.for_each_piece(sum, [&](int64_t offset, int64_t count) {
    int64_t* words = sum.as<int64_t>() + offset;
    std::transform(words, words + count, call.inputs[0].as<int64_t>() + offset, words,
                   std::plus<>());
  });
}

}  // namespace

KernelTable elementwise_kernels() {
  return {{"constant", constant},
          {"broadcast", broadcast},
          {"convert", convert},
          {"add", add},
          {"add_to", add_to},
          {"subtract", binary<std::minus<float>>},
          {"multiply", binary<std::multiplies<float>>},
          {"greater", binary<std::greater<float>>},
          {"divide", binary<std::divides<float>>},
          {"add_bias", add_bias},
          {"exp", unary<exponential>},
          {"log_complement", unary<log_complement>},
          {"log_sigmoid", unary<log_sigmoid>},
          {"log_sigmoid_grad", binary<LogSigmoidGradient>},
          {"dropout", dropout},
          {"gelu", gelu<false>},
          {"gelu_grad", gelu<true>},
          {"silu", swiglu<false>},
          {"silu_grad", swiglu_grad<false>},
          {"swiglu", swiglu<true>},
          {"swiglu_grad", swiglu_grad<true>}};
}

}  // namespace lockstep::cpu

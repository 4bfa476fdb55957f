// RMSNorm. The backward kernels find the norm again, which is cheaper than storing it. A bias's
// gradient is that of a norm's weight without the normed input, so it is here too.
#include <algorithm>
#include <array>

#include "runtime/cpu/kernels/kernels.h"

namespace lockstep::cpu {
namespace {

void center(Workers& workers, const KernelCall& call) {
  workers.for_each_token(call.inputs[0], [&](Floats& floats, int64_t row, int64_t token) {
    workers.primitives().center(floats.read_token(call.inputs[0], row, token),
                                call.inputs[0].width(),
                                floats.write_token(call.outputs[0], row, token));
  });
}

void rms_norm(Workers& workers, const KernelCall& call) {
  const int64_t width = call.inputs[0].width();
  const auto epsilon = static_cast<float>(call.number("epsilon"));
  workers.for_each_token(call.inputs[0], [&](Floats& floats, int64_t row, int64_t token) {
    const float* input = floats.read_token(call.inputs[0], row, token);
    const float* weight = floats.read_all(call.inputs[1]);
    workers.primitives().rms_norm(input, weight, width, epsilon,
                                  floats.write_token(call.outputs[0], row, token));
  });
}

void add_rms_norm(Workers& workers, const KernelCall& call) {
  const TensorView& sum = call.outputs[0];
  const int64_t width = sum.width();
  const auto epsilon = static_cast<float>(call.number("epsilon"));
  workers.for_each_token(sum, [&](Floats& floats, int64_t row, int64_t token) {
    workers.primitives().add(floats.read_token(call.inputs[0], row, token),
                             floats.read_token(call.inputs[1], row, token), width,
                             floats.write_token(sum, row, token));
    // The norm sees the sum as it is stored.
    floats.flush();
    workers.primitives().rms_norm(floats.read_token(sum, row, token),
                                  floats.read_all(call.inputs[2]), width, epsilon,
                                  floats.write_token(call.outputs[1], row, token));
  });
}

void rms_norm_input_grad(Workers& workers, const KernelCall& call) {
  const int64_t width = call.inputs[0].width();
  const auto epsilon = static_cast<float>(call.number("epsilon"));
  workers.for_each_token(call.inputs[0], [&](Floats& floats, int64_t row, int64_t token) {
    const float* input = floats.read_token(call.inputs[0], row, token);
    const float* weight = floats.read_all(call.inputs[1]);
    const float* gradient = floats.read_token(call.inputs[2], row, token);
    workers.primitives().rms_norm_gradient(input, weight, gradient, width, epsilon,
                                           floats.write_token(call.outputs[0], row, token));
  });
}

constexpr int64_t kTokensAtOnce = 512;
constexpr int64_t kColumnsPerTask = 128;

// Some consecutive tokens of one row, with their inverse norms.
struct NormedTokens {
  int64_t first_offset;
  std::span<const float> scales;
};

// In fixed point each token is a contribution of its own, so that a row may be split anywhere. A
// float gradient, which may have few bits, gets the tokens' sum.
template <bool kIsNorm>
void add_columns(const Primitives& primitives, Scratch& scratch, const KernelCall& call,
                 const NormedTokens& tokens, int64_t column) {
  const int64_t width = call.inputs[0].width();
  const int64_t columns = std::min(kColumnsPerTask, width - column);
  const GradientRows rows = GradientSum(call).from(0, column);
  const bool is_fixed_point = rows.type == ElementType::kInt64;
  std::array<float, kColumnsPerTask> terms{};
  int64_t offset = tokens.first_offset + column;
  for (const float scale : tokens.scales) {
    Floats floats(primitives, scratch.staged);
    const float* values = floats.read(call.inputs[0], offset, columns);
    const float* gradient = kIsNorm ? floats.read(call.inputs[1], offset, columns) : values;
    for (int64_t i = 0; i < columns; ++i) {
      terms[i] = (is_fixed_point ? 0 : terms[i]) +
                 (kIsNorm ? values[i] * scale * gradient[i] : gradient[i]);
    }
    if (is_fixed_point) {
      primitives.add_contribution(terms.data(), columns, rows, 0);
    }
    offset += width;
  }
  if (!is_fixed_point) {
    primitives.add_contribution(terms.data(), columns, rows, 0);
  }
}

template <bool kIsNorm>
void add_tokens(Workers& workers, const KernelCall& call) {
  const TensorView& input = call.inputs[0];
  const int64_t width = input.width();
  const auto epsilon = static_cast<float>(kIsNorm ? call.number("epsilon") : 0);
  std::array<float, kTokensAtOnce> scales{};
  for (int64_t row = 0; row < input.rows(); ++row) {
    for (int64_t first = 0; first < input.live_tokens(row); first += kTokensAtOnce) {
      const int64_t count = std::min(kTokensAtOnce, input.live_tokens(row) - first);
      const TensorView block = {.shape = {1, kIsNorm ? count : 0, width}};
      workers.for_each_token(block, [&](Floats& floats, int64_t /*row*/, int64_t token) {
        scales[token] = workers.primitives().inverse_root_mean_square(
            floats.read_token(input, row, first + token), width, epsilon);
      });
      const NormedTokens tokens = {input.offset_of(row, first), std::span(scales).first(count)};
      workers.for_each_task(divide_up(width, kColumnsPerTask), [&](int64_t task, Scratch& scratch) {
        add_columns<kIsNorm>(workers.primitives(), scratch, call, tokens, task * kColumnsPerTask);
      });
    }
  }
}

}  // namespace

KernelTable norm_kernels() {
  return {{"center", center},
          {"rms_norm", rms_norm},
          {"add_rms_norm", add_rms_norm},
          {"rms_norm_input_grad", rms_norm_input_grad},
          {"rms_norm_weight_grad", add_tokens<true>},
          {"bias_grad", add_tokens<false>}};
}

}  // namespace lockstep::cpu

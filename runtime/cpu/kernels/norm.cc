// RMSNorm. The backward kernels find the norm again, which is cheaper than storing it.
#include <algorithm>
#include <array>
#include <mutex>

#include "runtime/cpu/kernels/kernels.h"
#include "runtime/cpu/sum_tree.h"

namespace lockstep::cpu {
namespace {

// Adds term(i) into partial sum i mod 16, on every instruction set, and the 16 by the tree.
template <typename Term>
float interleaved_sum(int64_t count, Term term) {
  constexpr int64_t kPartials = 16;
  std::array<float, kPartials> partials{};
  int64_t first = 0;
  for (; first + kPartials <= count; first += kPartials) {
    for (int64_t lane = 0; lane < kPartials; ++lane) {
      partials[lane] += term(first + lane);
    }
  }
  for (int64_t i = first; i < count; ++i) {
    partials[i - first] += term(i);
  }
  float total = 0;
  sum_by_tree(partials.data(), kPartials, 1, 1, &total);
  return total;
}

float inverse_root_mean_square(const float* input, int64_t width, float epsilon) {
  const float squares = interleaved_sum(width, [&](int64_t i) { return input[i] * input[i]; });
  return 1 / std::sqrt(squares / static_cast<float>(width) + epsilon);
}

void rms_norm(Workers& workers, const KernelCall& call) {
  const int64_t width = call.inputs[0].width();
  const float* weight = call.inputs[1].as<float>();
  const auto epsilon = static_cast<float>(call.number("epsilon"));
  workers.for_each_token(call.inputs[0], [&](int64_t row, int64_t token) {
    const float* input = call.inputs[0].at(row, token);
    float* result = call.outputs[0].at(row, token);
    const float scale = inverse_root_mean_square(input, width, epsilon);
    for (int64_t i = 0; i < width; ++i) {
      result[i] = input[i] * scale * weight[i];
    }
  });
}

void rms_norm_input_grad(Workers& workers, const KernelCall& call) {
  const int64_t width = call.inputs[0].width();
  const float* weight = call.inputs[1].as<float>();
  const auto epsilon = static_cast<float>(call.number("epsilon"));
  workers.for_each_token(call.inputs[0], [&](int64_t row, int64_t token) {
    const float* input = call.inputs[0].at(row, token);
    const float* gradient = call.inputs[2].at(row, token);
    float* result = call.outputs[0].at(row, token);
    const float scale = inverse_root_mean_square(input, width, epsilon);
    const float along_input =
        interleaved_sum(width, [&](int64_t i) { return gradient[i] * weight[i] * input[i]; });
    const float projection = along_input * scale * scale / static_cast<float>(width);
    for (int64_t i = 0; i < width; ++i) {
      result[i] = (gradient[i] * weight[i] - input[i] * projection) * scale;
    }
  });
}

// Each token is a contribution of its own, so that a row may be split anywhere.
void rms_norm_weight_grad(Workers& workers, const KernelCall& call) {
  constexpr int64_t kTokensPerTask = 64;
  constexpr int64_t kColumnsAtOnce = 1024;
  const TensorView& input = call.inputs[0];
  const int64_t width = input.width();
  const auto epsilon = static_cast<float>(call.number("epsilon"));
  const GradientSum sum(call);
  const FixedPointRows total = sum.from_row(0);
  std::mutex total_mutex;
  const int64_t tasks_per_row = divide_up(input.shape[1], kTokensPerTask);
  workers.for_each_task(input.rows() * tasks_per_row, [&](int64_t task, Scratch& scratch) {
    const int64_t row = task / tasks_per_row;
    const int64_t first = task % tasks_per_row * kTokensPerTask;
    const int64_t tokens = std::min(kTokensPerTask, input.live_tokens(row) - first);
    std::array<float, kTokensPerTask> scales{};
    for (int64_t token = 0; token < tokens; ++token) {
      scales[token] = inverse_root_mean_square(input.at(row, first + token), width, epsilon);
    }
    for (int64_t column = 0; column < width && tokens > 0; column += kColumnsAtOnce) {
      const int64_t columns = std::min(kColumnsAtOnce, width - column);
      std::array<int64_t, kColumnsAtOnce> partial{};
      for (int64_t token = 0; token < tokens; ++token) {
        const float* values = input.at(row, first + token) + column;
        const float* gradient = call.inputs[1].at(row, first + token) + column;
        for (int64_t i = 0; i < columns; ++i) {
          scratch.tiles[i] = values[i] * scales[token] * gradient[i];
        }
        sum.report(workers.primitives().add_fixed_point(scratch.tiles, columns, total.limit,
                                                        partial.data()));
      }
      const std::lock_guard lock(total_mutex);
      for (int64_t i = 0; i < columns; ++i) {
        total.data[column + i] += partial[i];
      }
    }
  });
}

}  // namespace

KernelTable norm_kernels() {
  return {{"rms_norm", rms_norm},
          {"rms_norm_input_grad", rms_norm_input_grad},
          {"rms_norm_weight_grad", rms_norm_weight_grad}};
}

}  // namespace lockstep::cpu

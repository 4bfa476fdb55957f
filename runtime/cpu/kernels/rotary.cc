#include <algorithm>

#include "runtime/cpu/kernels/kernels.h"

namespace lockstep::cpu {
namespace {

void rotary_angles(Workers& workers, const KernelCall& call) {
  const std::vector<double>& frequencies = call.numbers("frequencies");
  workers.for_each_token(call.outputs[0], [&](Floats& /*floats*/, int64_t row, int64_t token) {
    const auto position = static_cast<float>(*call.inputs[0].at<int32_t>(row, token));
    float* cosines = call.outputs[0].at(row, token);
    float* sines = cosines + frequencies.size();
    for (size_t i = 0; i < frequencies.size(); ++i) {
      // The angle is rounded to float32, as it was when the published models were trained.
      const double angle = position * static_cast<float>(frequencies[i]);
      cosines[i] = static_cast<float>(std::cos(angle));
      sines[i] = static_cast<float>(std::sin(angle));
    }
  });
}

// Pair i is the element at kStep × i, and the one `distance` after it.
template <int64_t kStep>
void turn(const float* input, int64_t distance, const float* cosines, int64_t pairs,
          float direction, float* __restrict result) {
  for (int64_t i = 0; i < pairs; ++i) {
    const float sine = direction * cosines[pairs + i];
    const float low = input[kStep * i];
    const float high = input[kStep * i + distance];
    result[kStep * i] = low * cosines[i] - high * sine;
    result[kStep * i + distance] = high * cosines[i] + low * sine;
  }
}

void rotary(Workers& workers, const KernelCall& call) {
  const int64_t width = call.inputs[0].width();
  const int64_t half = call.inputs[1].width() / 2;
  const bool is_interleaved = call.has("interleaved_head");
  const int64_t head_size = is_interleaved ? call.integer("interleaved_head") : 2 * half;
  const float direction = call.integer("inverse") != 0 ? -1 : 1;
  workers.for_each_token(call.inputs[0], [&](Floats& floats, int64_t row, int64_t token) {
    const float* input = floats.read_token(call.inputs[0], row, token);
    const float* cosines = call.inputs[1].at(row, token);
    float* result = floats.write_token(call.outputs[0], row, token);
    if (head_size > 2 * half) {
      std::copy_n(input, width, result);
    }
    for (int64_t head = 0; head < width; head += head_size) {
      is_interleaved ? turn<2>(input + head, 1, cosines, half, direction, result + head)
                     : turn<1>(input + head, half, cosines, half, direction, result + head);
    }
  });
}

}  // namespace

KernelTable rotary_kernels() { return {{"rotary_angles", rotary_angles}, {"rotary", rotary}}; }

}  // namespace lockstep::cpu

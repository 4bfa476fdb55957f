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

}  // namespace

KernelTable rotary_kernels() { return {{"rotary_angles", rotary_angles}}; }

}  // namespace lockstep::cpu

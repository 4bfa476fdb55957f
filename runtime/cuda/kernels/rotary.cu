#include "runtime/cuda/kernels/launch.cuh"

namespace lockstep::cuda {
namespace {

struct RotaryAngles {
  __device__ __forceinline__ void operator()(int64_t item) const {
    const int64_t token = item / half;
    // The angle is rounded to float32, as it was when the published models were trained.
    const double angle = static_cast<float>(positions[token]) * frequencies[item % half];
    float* cosine = angles + 2 * token * half + item % half;
    cosine[0] = static_cast<float>(cos(angle));
    cosine[half] = static_cast<float>(sin(angle));
  }

  const int32_t* positions;
  float* angles;
  int64_t half;
  float frequencies[kMaxHeadSize / 2];
};

void rotary_angles(Queue& queue, const KernelCall& call) {
  const std::vector<double>& frequencies = call.numbers("frequencies");
  if (2 * std::ssize(frequencies) > kMaxHeadSize) {
    queue.fail("there are too many frequencies");
    return;
  }
  for (const LiveRun run : token_runs(call.outputs[0])) {
    RotaryAngles work = {call.inputs[0].as<int32_t>() + run.offset,
                         call.outputs[0].at(0, run.offset),
                         std::ssize(frequencies),
                         {}};
    std::copy(frequencies.begin(), frequencies.end(), work.frequencies);
    launch_threads(queue, run.count * work.half, work);
  }
}

}  // namespace

KernelTable rotary_kernels() { return {{"rotary_angles", rotary_angles}}; }

}  // namespace lockstep::cuda

#include "runtime/cuda/kernels/packs.cuh"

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

// A thread turns the four pairs of one pack.
void interleaved_rotary(Queue& queue, const KernelCall& call) {
  const Array input(call.inputs[0]);
  const Array result(call.outputs[0]);
  const auto* angles = call.inputs[1].as<float>();
  const int64_t pairs = call.inputs[1].width() / 2;
  const int64_t head_size = call.integer("interleaved_head");
  const int64_t heads = call.inputs[0].width() / head_size;
  const int64_t packs = divide_up(head_size, kPackSize);
  const float direction = call.integer("inverse") != 0 ? -1 : 1;
  for (const LiveRun run : token_runs(call.inputs[0])) {
    launch_threads(queue, run.count * heads * packs, [=] __device__(int64_t item) {
      const int64_t head = run.offset * heads + item / packs;
      const int64_t feature = item % packs * kPackSize;
      const int count = pack_count(feature, head_size);
      const float* cosines = angles + head / heads * 2 * pairs;
      const Pack before = input.load(head * head_size + feature, count);
      Pack after = before;
      for_each_in_pack([&](int index) {
        if (const int64_t pair = (feature + index) / 2; pair < pairs) {
          const float sine = (index % 2 == 0 ? -direction : direction) * cosines[pairs + pair];
          after[index] = before[index] * cosines[pair] + before[index ^ 1] * sine;
        }
      });
      result.store(head * head_size + feature, count, after);
    });
  }
}

// A thread turns a pack of one head's first half against the same pack of its second.
void rotary(Queue& queue, const KernelCall& call) {
  if (call.has("interleaved_head")) {
    interleaved_rotary(queue, call);
    return;
  }
  const Array input(call.inputs[0]);
  const Array result(call.outputs[0]);
  const auto* angles = call.inputs[1].as<float>();
  const int64_t half = call.inputs[1].width() / 2;
  const int64_t heads = call.inputs[0].width() / (2 * half);
  const int64_t packs = divide_up(half, kPackSize);
  const float direction = call.integer("inverse") != 0 ? -1 : 1;
  for (const LiveRun run : token_runs(call.inputs[0])) {
    launch_threads(queue, run.count * heads * packs, [=] __device__(int64_t item) {
      const int64_t head = run.offset * heads + item / packs;
      const int64_t feature = item % packs * kPackSize;
      const int count = pack_count(feature, half);
      const Pack cosines = load_pack(angles + head / heads * 2 * half + feature, count);
      const Pack sines = load_pack(angles + (head / heads * 2 + 1) * half + feature, count);
      const int64_t first = head * 2 * half + feature;
      Pack low = input.load(first, count);
      Pack high = input.load(first + half, count);
      for_each_in_pack([&](int index) {
        const float sine = direction * sines[index];
        const float turned = low[index] * cosines[index] - high[index] * sine;
        high[index] = high[index] * cosines[index] + low[index] * sine;
        low[index] = turned;
      });
      result.store(first, count, low);
      result.store(first + half, count, high);
    });
  }
}

}  // namespace

KernelTable rotary_kernels() { return {{"rotary_angles", rotary_angles}, {"rotary", rotary}}; }

}  // namespace lockstep::cuda

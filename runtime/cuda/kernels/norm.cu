// RMSNorm, a token to a warp. The backward kernels find the norm again, which is cheaper than
// storing it. A bias's gradient is that of a norm's weight without the normed input.
#include "runtime/cuda/kernels/packs.cuh"

namespace lockstep::cuda {
namespace {

struct NormInput {
  explicit NormInput(const KernelCall& call) : NormInput(call, call.inputs[0]) {}
  NormInput(const KernelCall& call, const TensorView& input)
      : values(input),
        width(input.width()),
        epsilon(static_cast<float>(call.has("epsilon") ? call.number("epsilon") : 0)) {}

  __device__ __forceinline__ float inverse_root_mean_square(int64_t token) const {
    float squares = 0;
    for_each_pack_of_lane(width, [&](int64_t first, int count) {
      const Pack pack = values.load(token * width + first, count);
      for_each_in_pack([&](int index) { squares = fmaf(pack[index], pack[index], squares); });
    });
    return 1 / sqrtf(sum_over_lanes(squares) / static_cast<float>(width) + epsilon);
  }

  Array values;
  int64_t width;
  float epsilon;
};

void center(Queue& queue, const KernelCall& call) {
  const Array input(call.inputs[0]);
  const Array result(call.outputs[0]);
  const int64_t width = call.inputs[0].width();
  for (const LiveRun run : token_runs(call.inputs[0])) {
    launch_warps(queue, run.count, [=] __device__(int64_t item) {
      const int64_t start = (run.offset + item) * width;
      float sum = 0;
      for_each_pack_of_lane(width, [&](int64_t first, int count) {
        const Pack pack = input.load(start + first, count);
        for_each_in_pack([&](int index) { sum += pack[index]; });
      });
      const float mean = sum_over_lanes(sum) / static_cast<float>(width);
      for_each_pack_of_lane(width, [&](int64_t first, int count) {
        Pack pack = input.load(start + first, count);
        for_each_in_pack([&](int index) { pack[index] -= mean; });
        result.store(start + first, count, pack);
      });
    });
  }
}

// With kAdds it is `add_rms_norm`. A lane then reads back only the part of the sum that it stored.
template <bool kAdds>
void rms_norm(Queue& queue, const KernelCall& call) {
  const NormInput input(call, kAdds ? call.outputs[0] : call.inputs[0]);
  const Array left(call.inputs[0]);
  const Array right(call.inputs[1]);
  const Array weight(call.inputs.back());
  const Array result(call.outputs.back());
  for (const LiveRun run : token_runs(call.inputs[0])) {
    launch_warps(queue, run.count, [=] __device__(int64_t item) {
      const int64_t start = (run.offset + item) * input.width;
      for_each_pack_of_lane(kAdds ? input.width : 0, [&](int64_t first, int count) {
        input.values.store(start + first, count,
                           left.load(start + first, count) + right.load(start + first, count));
      });
      const float scale = input.inverse_root_mean_square(run.offset + item);
      for_each_pack_of_lane(input.width, [&](int64_t first, int count) {
        Pack pack = input.values.load(start + first, count);
        const Pack weights = weight.load(first, count);
        for_each_in_pack([&](int index) { pack[index] = pack[index] * scale * weights[index]; });
        result.store(start + first, count, pack);
      });
    });
  }
}

void rms_norm_input_grad(Queue& queue, const KernelCall& call) {
  const NormInput input(call);
  const Array weight(call.inputs[1]);
  const Array gradient(call.inputs[2]);
  const Array result(call.outputs[0]);
  for (const LiveRun run : token_runs(call.inputs[0])) {
    launch_warps(queue, run.count, [=] __device__(int64_t item) {
      const float scale = input.inverse_root_mean_square(run.offset + item);
      const int64_t start = (run.offset + item) * input.width;
      const auto weighted = [&](int64_t first, int count) {
        Pack pack = gradient.load(start + first, count);
        const Pack weights = weight.load(first, count);
        for_each_in_pack([&](int index) { pack[index] *= weights[index]; });
        return pack;
      };
      float along_input = 0;
      for_each_pack_of_lane(input.width, [&](int64_t first, int count) {
        const Pack pack = weighted(first, count);
        const Pack values = input.values.load(start + first, count);
        for_each_in_pack([&](int i) { along_input = fmaf(pack[i], values[i], along_input); });
      });
      const float projection =
          sum_over_lanes(along_input) * scale * scale / static_cast<float>(input.width);
      for_each_pack_of_lane(input.width, [&](int64_t first, int count) {
        Pack pack = weighted(first, count);
        const Pack values = input.values.load(start + first, count);
        for_each_in_pack([&](int i) { pack[i] = (pack[i] - values[i] * projection) * scale; });
        result.store(start + first, count, pack);
      });
    });
  }
}

// The weight's gradient takes two steps, through scratch memory: a thread adds a slab of tokens for
// a pack of columns, and another adds the slabs. In fixed point each token is a contribution of its
// own, so that a row may be split anywhere.
constexpr int64_t kSlabTokens = 32;

void add_slabs(Queue& queue, const KernelCall& call, LiveRun run) {
  const NormInput input(call);
  const bool is_norm = call.has("epsilon");
  const Array gradient(call.inputs[is_norm ? 1 : 0]);
  const Array sum(GradientRule::sum_of(call));
  const GradientRule rule = GradientRule::of(call);
  const int64_t packs = divide_up(input.width, kPackSize);
  const int64_t slabs = divide_up(run.count, kSlabTokens);
  auto* words = queue.passing<PackOf<int64_t>>();
  auto* floats = queue.passing<Pack>();
  auto* scales = reinterpret_cast<float*>(words + slabs * packs);
  launch_warps(queue, is_norm ? run.count : 0, [=] __device__(int64_t token) {
    scales[token] = input.inverse_root_mean_square(run.offset + token);
  });
  launch_threads(queue, slabs * packs, [=] __device__(int64_t item) {
    const int64_t column = item % packs * kPackSize;
    const int count = pack_count(column, input.width);
    const int64_t first = item / packs * kSlabTokens;
    Contributions slab(rule);
    for (int64_t token = first; token < smaller(first + kSlabTokens, run.count); ++token) {
      const int64_t start = (run.offset + token) * input.width + column;
      Pack pack = gradient.load(start, count);
      if (is_norm) {
        const Pack values = input.values.load(start, count);
        for_each_in_pack([&](int i) { pack[i] *= values[i] * scales[token]; });
      }
      slab.add(pack);
    }
    if (sum.type == ElementType::kInt64) {
      words[item] = slab.words;
    } else {
      floats[item] = slab.floats;
    }
  });
  launch_threads(queue, packs, [=] __device__(int64_t pack) {
    Contributions all(rule);
#pragma unroll 4
    for (int64_t item = pack; item < slabs * packs; item += packs) {
      if (sum.type == ElementType::kInt64) {
        all.words = all.words + words[item];
      } else {
        all.floats = all.floats + floats[item];
      }
    }
    all.move_into(sum, pack * kPackSize, pack_count(pack * kPackSize, input.width));
  });
}

void add_tokens(Queue& queue, const KernelCall& call) {
  const int64_t slab_bytes = round_up(call.inputs[0].width(), kPackSize) * 8 + kSlabTokens * 4;
  const int64_t at_once = kPassingScratchBytes / slab_bytes * kSlabTokens;
  for (const LiveRun run : token_runs(call.inputs[0])) {
    for (int64_t done = 0; done < run.count; done += at_once) {
      add_slabs(queue, call, {run.offset + done, std::min(at_once, run.count - done)});
    }
  }
}

}  // namespace

KernelTable norm_kernels() {
  return {{"center", center},
          {"rms_norm", rms_norm<false>},
          {"add_rms_norm", rms_norm<true>},
          {"rms_norm_input_grad", rms_norm_input_grad},
          {"rms_norm_weight_grad", add_tokens},
          {"bias_grad", add_tokens}};
}

}  // namespace lockstep::cuda

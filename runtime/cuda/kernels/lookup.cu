// Kernels that follow indices: embeddings, selected tokens and segments of a row.
#include "runtime/cuda/kernels/packs.cuh"

namespace lockstep::cuda {
namespace {

void embedding(Queue& queue, const KernelCall& call) {
  const auto* ids = call.inputs[0].as<int32_t>();
  const Array table(call.inputs[1]);
  const Array result(call.outputs[0]);
  const int64_t entries = call.inputs[1].shape[0];
  const int64_t width = call.inputs[1].shape[1];
  const int64_t first_id = call.shard_index * entries;
  for (const LiveRun run : token_runs(call.outputs[0])) {
    launch_warps(queue, run.count, [=] __device__(int64_t index) {
      const int64_t token = run.offset + index;
      const int64_t entry = ids[token] - first_id;
      for_each_pack_of_lane(width, [&](int64_t first, int count) {
        // Adding zero turns -0 into +0, as adding the other ranks' zeros would.
        const bool is_here = entry >= 0 && entry < entries;
        result.store(token * width + first, count,
                     is_here ? table.load(entry * width + first, count) + Pack{} : Pack{});
      });
    });
  }
}

// Tokens repeat. The warps of an id's first token add up all of its tokens, in order.
struct EmbeddingGradient {
  static constexpr int kColumns = kWarpSize * kPackSize;

  // A bit for each of the 32 tokens from `first` that has `id`.
  __device__ __forceinline__ unsigned find(int32_t id, int64_t first, int64_t end) const {
    const int64_t token = first + lane_index();
    return __ballot_sync(kAllLanes, token < end && ids[token] == id);
  }

  __device__ __forceinline__ void operator()(int64_t item) const {
    const int64_t token = item % tokens;
    const int32_t id = ids[token];
    bool is_skipped = id == padding || id < first_id || id >= first_id + entries;
    for (int64_t first = 0; first < token && !is_skipped; first += kWarpSize) {
      is_skipped = find(id, first, token) != 0;
    }
    if (is_skipped) {
      return;
    }
    const int64_t column = item / tokens * kColumns + lane_index() * kPackSize;
    const int count = pack_count(column, width);
    Contributions contributions(rule);
    for (int64_t first = token; first < tokens; first += kWarpSize) {
      for (unsigned found = find(id, first, tokens); found != 0; found &= found - 1) {
        const int64_t other = first + __ffs(static_cast<int>(found)) - 1;
        contributions.add(gradient.load(other * width + column, count));
      }
    }
    contributions.move_into(sum, (id - first_id) * width + column, count);
  }

  const int32_t* ids;
  Array gradient;
  Array sum;
  GradientRule rule;
  int64_t tokens;
  int64_t width;
  int64_t first_id;
  int64_t entries;
  int64_t padding;  // -1 for none.
};

void embedding_grad(Queue& queue, const KernelCall& call) {
  const TensorView& gradient = call.inputs[1];
  const TensorView& sum = GradientRule::sum_of(call);
  const int64_t width = gradient.width();
  for (const LiveRun run : token_runs(gradient)) {
    launch_warps(
        queue, run.count * divide_up(width, EmbeddingGradient::kColumns),
        EmbeddingGradient{call.inputs[0].as<int32_t>() + run.offset,
                          Array(gradient, run.offset * width), Array(sum), GradientRule::of(call),
                          run.count, width, call.shard_index * sum.shape[0], sum.shape[0],
                          call.has("padding") ? call.integer("padding") : -1});
  }
}

// Between all of a row's tokens and the selected ones.
void move_tokens(Queue& queue, const KernelCall& call, bool selects) {
  const TensorView& all = selects ? call.inputs[0] : call.outputs[0];
  const TensorView& selected = selects ? call.outputs[0] : call.inputs[0];
  const int64_t width = all.width();
  const int64_t first_token = all.first_token.value_or(0);
  for (int64_t row = 0; row < all.rows(); ++row) {
    const Array source(call.inputs[0], call.inputs[0].offset_of(row));
    const Array destination(call.outputs[0], call.outputs[0].offset_of(row));
    const int32_t* positions = call.inputs[1].at<int32_t>(row);
    launch_warps(queue, selected.live_tokens(row), [=] __device__(int64_t index) {
      const int64_t from = (selects ? positions[index] - first_token : index) * width;
      const int64_t to = (selects ? index : positions[index] - first_token) * width;
      for_each_pack_of_lane(width, [&](int64_t first, int count) {
        destination.store(to + first, count, source.load(from + first, count));
      });
    });
  }
}

void select_tokens(Queue& queue, const KernelCall& call) { move_tokens(queue, call, true); }

void select_tokens_grad(Queue& queue, const KernelCall& call) {
  clear_live(queue, call.outputs[0]);
  move_tokens(queue, call, false);
}

void segment_sum(Queue& queue, const KernelCall& call) {
  for (int64_t row = 0; row < call.outputs[0].rows(); ++row) {
    const float* values = call.inputs[0].at(row);
    const int32_t* ranges = call.inputs[1].at<int32_t>(row);
    float* sums = call.outputs[0].at(row);
    launch_warps(queue, call.outputs[0].live_tokens(row), [=] __device__(int64_t segment) {
      // In double, since the loss takes small differences of these long sums.
      double sum = 0;
      for (int at = ranges[2 * segment] + lane_index(); at < ranges[2 * segment + 1];
           at += kWarpSize) {
        sum += values[at];
      }
      sum = sum_over_lanes(sum);
      if (lane_index() == 0) {
        sums[segment] = static_cast<float>(sum);
      }
    });
  }
}

void segment_sum_grad(Queue& queue, const KernelCall& call) {
  clear_live(queue, call.outputs[0]);
  for (int64_t row = 0; row < call.outputs[0].rows(); ++row) {
    const float* gradients = call.inputs[0].at(row);
    const int32_t* ranges = call.inputs[1].at<int32_t>(row);
    float* result = call.outputs[0].at(row);
    launch_warps(queue, call.inputs[0].live_tokens(row), [=] __device__(int64_t segment) {
      for (int at = ranges[2 * segment] + lane_index(); at < ranges[2 * segment + 1];
           at += kWarpSize) {
        result[at] = gradients[segment];
      }
    });
  }
}

void record(Queue& queue, const KernelCall& call) {
  const float* first = call.inputs[0].as<float>();
  const float* second = call.inputs[1].as<float>();
  const int32_t* places = call.inputs[2].as<int32_t>();
  auto* halves = call.outputs[0].as<float>();
  const int64_t words = call.outputs[0].elements();
  for (const LiveRun run : joined_runs(call.inputs[0])) {
    launch_threads(queue, run.count, [=] __device__(int64_t item) {
      const int64_t index = run.offset + item;
      if (places[index] >= 0 && places[index] < words) {
        halves[2 * places[index]] = first[index];
        halves[2 * places[index] + 1] = second[index];
      }
    });
  }
}

}  // namespace

KernelTable lookup_kernels() {
  return {{"embedding", embedding},
          {"record", record},
          {"embedding_grad", embedding_grad},
          {"select_tokens", select_tokens},
          {"select_tokens_grad", select_tokens_grad},
          {"segment_sum", segment_sum},
          {"segment_sum_grad", segment_sum_grad}};
}

}  // namespace lockstep::cuda

// Decoding: attention over a cache, and the draw of a token.
#include "runtime/cuda/kernels/attention_tiles.cuh"
#include "runtime/device/head_operands.h"
#include "runtime/device/token_draw.h"

namespace lockstep::cuda {
namespace {

// A block has one token, and its rows are the query heads that share a key head. So they read the
// cache once, and go through the steps of the training kernel. In `row`, `key` is the cache,
// `limits` has the tokens' places, and `normalizers` takes what nothing reads.
template <typename Element, int kHead>
struct DecodeBlock {
  static constexpr int kKeys = forward_keys(sizeof(Element), kHead);
  using Tiles = AttentionTiles<Element, kHead, 1, kKeys, 2>;
  static constexpr int kThreads = Tiles::kThreads;
  static constexpr int kSharedBytes = Tiles::kBytes;

  struct Task {
    __host__ __device__ static int parts(const AttentionRule& rule) {
      return static_cast<int>(divide_up(rule.heads / rule.key_heads, Tiles::kOwned));
    }
    static int count(const AttentionRule& rule, const AttentionRow& row, int /*size*/) {
      return row.owned * rule.key_heads * parts(rule);
    }
  };

  // The cache as a row that ends with the token, and that has no other query.
  __device__ __forceinline__ AttentionRow sequence_of(int token) const {
    const CachePlace& own = reinterpret_cast<const CachePlace*>(row.limits)[token];
    AttentionRow sequence = row;
    sequence.segments = &own.segment - own.place;
    sequence.normalizers += thread_index() / kWarpSize + kThreads / kWarpSize * blockIdx.x;
    sequence.tokens = own.place + 1;
    sequence.first_owned = own.place;
    sequence.owned = 1;
    return sequence;
  }

  __device__ __forceinline__ void operator()() const {
    const int group = rule.heads / rule.key_heads;
    const int skipped = static_cast<int>(blockIdx.x) % Task::parts(rule) * Tiles::kOwned;
    const int key_head = static_cast<int>(blockIdx.x) / Task::parts(rule) % rule.key_heads;
    const int token = static_cast<int>(blockIdx.x) / Task::parts(rule) / rule.key_heads;
    const int heads = smaller(group - skipped, Tiles::kOwned);
    const int64_t first = offset_of(rule, token, key_head * group + skipped, rule.heads);
    Tiles::fill(Tiles::owned(0), rule, {row.query + first * sizeof(Element), heads, 0, 1}, 0);

    const AttentionRow sequence = sequence_of(token);
    PositionWalk<kKeys> walk(rule, sequence, QueryTask(rule, sequence, 1, 0));
    const auto load = [&](int side) {
      if (!walk.is_done()) {
        Tiles::gather(
            Tiles::passing(side), rule,
            {row.key, sequence.tokens, side * rule.key_heads + key_head, 2 * rule.key_heads},
            [&](int place) { return walk.key(place); });
      }
      commit_copies();
    };
    const auto wait = [] {
      wait_for_copies<0>();
      __syncthreads();
    };
    load(0);
    const bool has_heads = Tiles::warp_row() < heads;
    RunningSoftmax<Element> softmax(sequence, sequence.first_owned);
    WarpSums<16, kHead> output;
    for (wait(); !walk.is_done(); wait()) {
      load(1);
      typename Tiles::Scores scores;
      if (has_heads) {
        scores = Tiles::dots(Tiles::owned(0), Tiles::passing(0));
        softmax.take(scores, rule, walk);
        softmax.correct(output);
      }
      wait();
      walk.advance();
      load(0);
      if (has_heads) {
        add_product(output, scores, factor_of<true>(Tiles::passing(1)));
      }
    }
    if (has_heads) {
      softmax.finish(output, rule, sequence, 0);
    }
    Tiles::store(output, rule, row.results[0], first, 1, heads, rule.head_size);
  }

  AttentionRule rule;
  AttentionRow row;
};

void fill_cache(Queue& queue, const KernelCall& call, int64_t row) {
  const auto* places = reinterpret_cast<const CachePlace*>(call.inputs[3].at<int32_t>(row));
  const Array keys(call.inputs[1], call.inputs[1].offset_of(row));
  const Array values(call.inputs[2], call.inputs[2].offset_of(row));
  const Array cache(call.outputs[1]);
  const int64_t width = call.inputs[1].width();
  launch_warps(queue, call.inputs[1].live_tokens(row), [=] __device__(int64_t token) {
    const int64_t place = 2 * width * places[token].place;
    for_each_pack_of_lane(width, [&](int64_t first, int count) {
      cache.store(place + first, count, keys.load(token * width + first, count));
      cache.store(place + width + first, count, values.load(token * width + first, count));
    });
  });
}

void cached_attention(Queue& queue, const KernelCall& call) {
  const AttentionRule rule(call);
  const TensorView& query = call.inputs[0];
  constexpr int64_t kWarps = 4;
  if (query.shape[1] * rule.heads * kWarps * sizeof(float) > kPassingScratchBytes) {
    queue.fail("a sampler has more queries at once than the scratch memory holds");
    return;
  }
  for (int64_t row = 0; row < query.rows(); ++row) {
    fill_cache(queue, call, row);
    AttentionRow tokens{};
    tokens.query = query.element(query.offset_of(row));
    tokens.key = call.outputs[1].data;
    tokens.limits = call.inputs[3].at<int32_t>(row);
    tokens.normalizers = queue.passing<float>();
    tokens.results[0] = call.outputs[0].element(query.offset_of(row));
    tokens.owned = static_cast<int>(query.live_tokens(row));
    launch_by_head_size<DecodeBlock>(queue, rule, tokens);
  }
}

// A lane has every 32nd weight, and reads only those that it wrote.
struct WarpSum {
  template <typename Term>
  __host__ __device__ int64_t operator()(int64_t first, int64_t end, Term term) const {
    long long total = 0;  // The shuffles take no other type of 64 bits.
#if defined(__CUDA_ARCH__) || !defined(__CUDACC__)
#pragma unroll 8
    for (int64_t index = first + (lane_index() - first % kWarpSize + kWarpSize) % kWarpSize;
         index < end; index += kWarpSize) {
      total += term(weights[index]);
    }
    total = sum_over_lanes(total);
#endif
    return total;
  }

  const float* weights;
};

__device__ __forceinline__ void find_weights(const LogitRule& rule, const float* products,
                                             int64_t count, float* weights) {
  float largest = -INFINITY;
  for (int64_t index = lane_index(); index < count; index += kWarpSize) {
    const float product = products[index];
    weights[index] =
        (rule.cap > 0 ? hyperbolic_tangent(product / rule.cap) : product) * rule.scale();
    largest = fmaxf(largest, weights[index]);
  }
  largest = maximum_over_lanes(largest);
  for (int64_t index = lane_index(); index < count; index += kWarpSize) {
    weights[index] = rowwise::exp_of(weights[index] - largest);
  }
}

void sample(Queue& queue, const KernelCall& call) {
  const TokenDraw draw(call);
  const LogitRule rule(call);
  const int64_t width = call.inputs[0].width();
  const auto* products = call.inputs[0].as<float>();
  const auto* words = call.inputs[1].as<int32_t>();
  auto* ids = call.outputs[0].as<int32_t>();
  auto* numbers = call.outputs[1].as<float>();
  auto* weights = call.outputs[2].as<float>();
  for (const LiveRun run : token_runs(call.inputs[0])) {
    launch_warps(queue, run.count, [=] __device__(int64_t index) {
      const int64_t token = run.offset + index;
      find_weights(rule, products + token * width, draw.vocabulary, weights + token * width);
      const int32_t id = draw(WarpSum{weights + token * width}, words + 2 * token);
      if (lane_index() == 0) {
        ids[token] = id;
        numbers[token] = static_cast<float>(id);
      }
    });
  }
}

}  // namespace

KernelTable sampling_kernels() {
  return {{"cached_attention", cached_attention}, {"sample", sample}};
}

}  // namespace lockstep::cuda

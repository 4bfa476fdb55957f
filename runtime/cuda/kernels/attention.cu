// Flash attention. The backward pass is two kernels, one that owns queries and one that owns keys,
// so it needs no atomics. In 16 bits, probabilities and score gradients are rounded before they
// enter the tensor cores.
#include <cfloat>

#include "runtime/cuda/kernels/attention_tiles.cuh"

namespace lockstep::cuda {
namespace {

// A block for each head and tile of queries. Late queries have the most work, and start first.
struct QueryTask {
  __device__ __forceinline__ QueryTask(const AttentionRow& row, int owned)
      : head(static_cast<int>(blockIdx.x) % row.heads),
        first(static_cast<int>(gridDim.x - 1 - blockIdx.x) / row.heads * owned) {}

  // One of the lane's two queries.
  __device__ __forceinline__ int query(int half) const {
    return first + warp_index() * 16 + half * 8 + lane_index() / 4;
  }

  template <typename Scores>
  __device__ __forceinline__ void drop(const AttentionRow& row, int first_key,
                                       Scores& scores) const {
    if (row.dropout.is_on()) {
      scores.for_each([&](Place place, float& score) {
        score *= row.kept(query(place.half()), head, first_key + place.column());
      });
    }
  }

  int head;
  int first;
};

template <typename Element, int kHead>
struct AttendBlock {
  using Tiles = AttentionTiles<Element, kHead, 128 / sizeof(Element)>;
  using Cursor = KeyCursor<Tiles>;
  static constexpr bool kOwnsKeys = false;
  static constexpr int kThreads = Tiles::kThreads;
  static constexpr int kSharedBytes = Tiles::bytes_with(1);

  __device__ __forceinline__ void operator()() const {
    const QueryTask task(row, Tiles::kOwned);
    Tiles::fill(Tiles::owned(0), row, row.query, task.first, task.head, row.heads);
    typename Tiles::Features output;
    float maximum[] = {-FLT_MAX, -FLT_MAX};
    float total[] = {0, 0};  // Of this lane's columns.
    const auto load = [&](const Cursor& keys, int stage) { keys.load(stage, task.head); };
    run_pipeline<Tiles::kStages>(Cursor(row, task.first), load, [&](const Cursor& keys, int stage) {
      typename Tiles::Scores scores = keys.scores(stage);
      float correction[] = {maximum[0], maximum[1]};
      scores.for_each([&](Place place, const float& score) {
        maximum[place.half()] = fmaxf(maximum[place.half()], score);
      });
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        maximum[half] = maximum_over_lanes<4>(maximum[half]);
        correction[half] = __expf(correction[half] - maximum[half]);
        total[half] *= correction[half];
      }
      scores.for_each([&](Place place, float& score) {
        score = __expf(score - maximum[place.half()]);
        total[place.half()] += score;
      });
      output.for_each([&](Place place, float& sum) { sum *= correction[place.half()]; });
      task.drop(row, keys.first(), scores);
      add_product(output, scores, factor_of<true>(Tiles::passing(stage, 1)));
    });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      total[half] = sum_over_lanes<4>(total[half]);
      if (task.query(half) < row.tokens && lane_index() % 4 == 0) {
        row.normalizers[int64_t{task.query(half)} * row.heads + task.head] =
            maximum[half] + logf(total[half]);
      }
      total[half] = 1 / total[half];
    }
    output.for_each([&](Place place, float& sum) { sum *= total[place.half()]; });
    Tiles::store(output, row, row.results[0], task.first, task.head, row.heads);
  }

  AttentionRow row;
};

template <typename Element, int kHead>
struct QueryGradientBlock {
  using Tiles = AttentionTiles<Element, kHead, 64 / sizeof(Element)>;
  using Cursor = KeyCursor<Tiles>;
  static constexpr bool kOwnsKeys = false;
  static constexpr int kThreads = Tiles::kThreads;
  static constexpr int kSharedBytes = Tiles::bytes_with(2);

  // A query's output · its gradient, from the four lanes that share the query.
  __device__ __forceinline__ float find_delta(int query, int head) const {
    const auto* gradient = reinterpret_cast<const Element*>(row.gradient);
    float delta = 0;
    for (int feature = lane_index() % 4 * kPackSize; query < row.tokens && feature < row.head_size;
         feature += 4 * kPackSize) {
      const int64_t first = row.offset(query, head, row.heads) + feature;
      const int count = pack_count(feature, row.head_size);
      const Pack left = converted<float>(load_pack(row.output.at<Element>(first), count));
      const Pack right = converted<float>(load_pack(gradient + first, count));
      for_each_in_pack([&](int index) { delta = fmaf(left[index], right[index], delta); });
    }
    return sum_over_lanes<4>(delta);
  }

  __device__ __forceinline__ void operator()() const {
    const QueryTask task(row, Tiles::kOwned);
    Tiles::fill(Tiles::owned(0), row, row.query, task.first, task.head, row.heads);
    Tiles::fill(Tiles::owned(1), row, row.gradient, task.first, task.head, row.heads);
    float normalizer[] = {0, 0};
    float delta[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      delta[half] = find_delta(task.query(half), task.head);
      if (task.query(half) < row.tokens) {
        const int64_t index = int64_t{task.query(half)} * row.heads + task.head;
        normalizer[half] = row.normalizers[index];
        row.deltas[index] = delta[half];
      }
    }
    typename Tiles::Features result;
    const auto load = [&](const Cursor& keys, int stage) { keys.load(stage, task.head); };
    run_pipeline<Tiles::kStages>(Cursor(row, task.first), load, [&](const Cursor& keys, int stage) {
      typename Tiles::Scores scores = keys.scores(stage);
      typename Tiles::Scores gradients = Tiles::dots(Tiles::owned(1), Tiles::passing(stage, 1));
      task.drop(row, keys.first(), gradients);
      gradients.for_each([&](Place place, float& gradient) {
        gradient = __expf(scores[place] - normalizer[place.half()]) *
                   (gradient - delta[place.half()]) * row.scale;
      });
      add_product(result, gradients, factor_of<true>(Tiles::passing(stage, 0)));
    });
    Tiles::store(result, row, row.results[0], task.first, task.head, row.heads);
  }

  AttentionRow row;
};

// Walks through the query heads of a group, and for each through the tiles in [begin, end).
template <int kPassing>
struct QueryCursor {
  __device__ __forceinline__ bool is_done() const { return member == members; }
  __device__ __forceinline__ bool ends_head() const { return first + kPassing >= end; }
  __device__ __forceinline__ void advance() {
    member += ends_head() ? 1 : 0;
    first = ends_head() ? begin : first + kPassing;
  }

  int begin;
  int end;
  int members;
  int first = begin;
  int member = 0;
};

// The group's query heads are cut into grains, as ranks that share this KV head would cut them.
template <typename Element, int kHead>
struct KeyGradientBlock {
  using Tiles = AttentionTiles<Element, kHead, 64 / sizeof(Element)>;
  using Cursor = QueryCursor<Tiles::kPassing>;
  static constexpr bool kOwnsKeys = true;
  static constexpr int kThreads = Tiles::kThreads;
  // Each stage also has its queries' normalizers, and then their deltas.
  static constexpr int kScalars = 2 * Tiles::kPassing;
  static constexpr int kSharedBytes =
      Tiles::bytes_with(2) + Tiles::kStages * kScalars * sizeof(float);

  __device__ __forceinline__ static float* scalars(int stage) {
    return reinterpret_cast<float*>(shared_memory() + Tiles::bytes_with(2)) + stage * kScalars;
  }

  __device__ __forceinline__ void operator()() const {
    const auto tasks = static_cast<int>(divide_up(row.tokens, Tiles::kOwned)) * row.key_heads;
    for (int task = static_cast<int>(blockIdx.x); task < tasks;
         task += static_cast<int>(gridDim.x)) {
      find_gradients(task / row.key_heads * Tiles::kOwned, task % row.key_heads);
    }
  }

  __device__ __forceinline__ void load(int first, int head, int stage) const {
    Tiles::fill(Tiles::passing(stage, 0), row, row.query, first, head, row.heads);
    Tiles::fill(Tiles::passing(stage, 1), row, row.gradient, first, head, row.heads);
    if (thread_index() < kScalars) {
      const int query = first + thread_index() % Tiles::kPassing;
      const float* source = thread_index() < Tiles::kPassing ? row.normalizers : row.deltas;
      const bool is_live = query < row.tokens;
      start_copy<sizeof(float)>(scalars(stage) + thread_index(),
                                is_live ? source + int64_t{query} * row.heads + head : source,
                                is_live ? sizeof(float) : 0);
    }
  }

  __device__ __forceinline__ void find_gradients(int first_key, int key_head) const {
    Tiles::fill(Tiles::owned(0), row, row.key, first_key, key_head, row.key_heads);
    Tiles::fill(Tiles::owned(1), row, row.value, first_key, key_head, row.key_heads);
    const int group = row.heads / row.key_heads;
    const int key = first_key + Tiles::warp_row() + lane_index() / 4;
    const int limit[] = {key < row.tokens ? row.limits[key] : 0,
                         key + 8 < row.tokens ? row.limits[key + 8] : 0};
    typename Tiles::Features of_keys;
    typename Tiles::Features of_values;
    const auto use = [&](const Cursor& at, int stage) {
      typename Tiles::Scores scores = Tiles::dots(Tiles::owned(0), Tiles::passing(stage, 0));
      scores.for_each([&](Place place, float& score) {
        const int query = at.first + place.column();
        const bool is_seen = key + 8 * place.half() <= query && query < limit[place.half()];
        score = is_seen ? __expf(score * row.scale - scalars(stage)[place.column()]) : 0;
      });

      typename Tiles::Scores gradients = Tiles::dots(Tiles::owned(1), Tiles::passing(stage, 1));
      gradients.for_each([&](Place place, float& gradient) {
        const float delta = scalars(stage)[Tiles::kPassing + place.column()];
        const float kept = row.dropout.is_on()
                               ? row.kept(at.first + place.column(), key_head * group + at.member,
                                          key + 8 * place.half())
                               : 1;
        gradient = scores[place] * (gradient * kept - delta) * row.scale;
        scores[place] *= kept;
      });
      add_product(of_values, scores, factor_of<true>(Tiles::passing(stage, 1)));
      add_product(of_keys, gradients, factor_of<true>(Tiles::passing(stage, 0)));
      if (at.ends_head() && (at.member + 1) % (group / grains) == 0) {
        const int grain = at.member / (group / grains);
        of_keys.template end_grain<kThreads>(grain, grains, stacks.own());
        of_values.template end_grain<kThreads>(grain, grains, stacks.own() + stacks.bytes / 2);
      }
    };
    run_pipeline<Tiles::kStages>(
        Cursor{first_key, row.ranges[first_key / Tiles::kOwned].most, group},
        [&](const Cursor& at, int stage) { load(at.first, key_head * group + at.member, stage); },
        use);
    Tiles::store(of_keys, row, row.results[0], first_key, key_head, row.key_heads);
    Tiles::store(of_values, row, row.results[1], first_key, key_head, row.key_heads);
  }

  AttentionRow row;
  int grains;
  TreeStacks stacks;
};

void find_limit_ranges(Queue& queue, const int32_t* limits, int tokens, int tile_size) {
  auto* ranges = queue.passing<LimitRange>();
  launch_threads(queue, divide_up(tokens, tile_size), [=] __device__(int64_t tile) {
    LimitRange range = {INT32_MAX, 0};
    for (int64_t key = tile * tile_size; key < (tile + 1) * tile_size; ++key) {
      const int limit = key < tokens ? limits[key] : 0;
      range = {smaller(range.least, limit), limit > range.most ? limit : range.most};
    }
    ranges[tile] = range;
  });
}

template <typename Block>
void launch_row(Queue& queue, const KernelCall& call, const AttentionRow& row) {
  using Tiles = typename Block::Tiles;
  const int64_t tiles = divide_up(row.tokens, Tiles::kOwned);
  find_limit_ranges(queue, row.limits, row.tokens,
                    Block::kOwnsKeys ? Tiles::kOwned : Tiles::kPassing);
  if constexpr (Block::kOwnsKeys) {
    const auto grains = static_cast<int>(call.integer("grains"));
    const TreeStacks stacks(queue, grains, 2 * Tiles::Features::kBytes * Block::kThreads);
    launch_blocks(queue, stacks.blocks_for(tiles * row.key_heads), Block{row, grains, stacks});
  } else {
    launch_blocks(queue, tiles * row.heads, Block{row});
  }
}

// Where a kernel has the tensors that follow query, key, value and limits.
struct AttentionOperands {
  const TensorView* normalizers;
  const TensorView* deltas = nullptr;
  const TensorView* gradient = nullptr;
  const TensorView* output = nullptr;
};

AttentionRow row_of(const Queue& queue, const KernelCall& call, const AttentionOperands& operands,
                    int64_t index) {
  const auto array = [&](const TensorView* view) {
    return view != nullptr ? Array(*view, view->offset_of(index)) : Array();
  };
  const int64_t head_size = call.integer("head_size");
  return {array(&call.inputs[0]).data,
          array(&call.inputs[1]).data,
          array(&call.inputs[2]).data,
          array(operands.gradient).data,
          call.inputs[3].at<int32_t>(index),
          queue.passing<LimitRange>(),
          array(operands.output),
          reinterpret_cast<float*>(array(operands.normalizers).data),
          reinterpret_cast<float*>(array(operands.deltas).data),
          {array(&call.outputs[0]), array(&call.outputs[1])},
          static_cast<int>(call.inputs[0].live_tokens(index)),
          static_cast<int>(call.inputs[0].width() / head_size),
          static_cast<int>(call.inputs[1].width() / head_size),
          static_cast<int>(head_size),
          static_cast<float>(1 / std::sqrt(static_cast<double>(head_size))),
          DropoutRule(call).from(call.inputs[3].offset_of(index)),
          static_cast<int>(call.shard_index * (call.inputs[0].width() / head_size))};
}

template <template <typename, int> typename Block>
void launch_rows(Queue& queue, const KernelCall& call, const AttentionOperands& operands) {
  if (call.integer("head_size") > kMaxGpuHeadSize) {
    queue.fail("the heads are too large");
  }
  for (int64_t index = 0; index < call.inputs[0].rows(); ++index) {
    const AttentionRow row = row_of(queue, call, operands, index);
    with_float_type(call.inputs[0].type, [&](auto element) {
      using Element = decltype(element);
      if (row.head_size <= 32) {
        launch_row<Block<Element, 32>>(queue, call, row);
      } else if (row.head_size <= 64) {
        launch_row<Block<Element, 64>>(queue, call, row);
      } else {
        launch_row<Block<Element, kMaxGpuHeadSize>>(queue, call, row);
      }
    });
  }
}

void attention(Queue& queue, const KernelCall& call) {
  launch_rows<AttendBlock>(queue, call, {&call.outputs[1]});
}

void attention_query_grad(Queue& queue, const KernelCall& call) {
  launch_rows<QueryGradientBlock>(
      queue, call, {&call.inputs[5], &call.outputs[1], &call.inputs[6], &call.inputs[4]});
}

void attention_key_value_grad(Queue& queue, const KernelCall& call) {
  launch_rows<KeyGradientBlock>(queue, call, {&call.inputs[4], &call.inputs[5], &call.inputs[6]});
}

}  // namespace

KernelTable attention_kernels() {
  return {{"attention", attention},
          {"attention_query_grad", attention_query_grad},
          {"attention_key_value_grad", attention_key_value_grad}};
}

}  // namespace lockstep::cuda

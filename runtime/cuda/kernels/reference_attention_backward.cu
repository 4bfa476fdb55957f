// Attention's backward pass on every GPU. In 16 bits, probabilities and score gradients are rounded
// before they enter the tensor cores.
#include "runtime/cuda/kernels/attention_tiles.cuh"

namespace lockstep::cuda {
namespace {

constexpr int kStages = 2;

// Two owned tiles, and two passing ones in each stage. The widest heads leave room for few tokens.
template <typename Element, int kHead>
inline constexpr int kPassingTokens = 64 / sizeof(Element) / (kHead > 128 ? 2 : 1);
template <typename Element, int kHead>
using BackwardTiles =
    AttentionTiles<Element, kHead, 2, kPassingTokens<Element, kHead>, 2 * kStages>;

template <typename Element, int kHead>
struct QueryGradientBlock {
  using Task = QueryTask;
  using Tiles = BackwardTiles<Element, kHead>;
  using Walk = KeyWalk<kPassingTokens<Element, kHead>>;
  static constexpr int kThreads = Tiles::kThreads;
  static constexpr int kSharedBytes = Tiles::kBytes;

  __device__ __forceinline__ void operator()() const {
    const Task task(rule, row, Tiles::kOwned, static_cast<int>(blockIdx.x));
    for (int side = 0; side < 2; ++side) {
      Tiles::fill(Tiles::owned(side), rule,
                  {side == 0 ? row.query : row.gradient, row.tokens, task.head, rule.heads},
                  task.first);
    }
    const OwnedQueries<Element> queries(rule, row, task.first + Tiles::warp_row(), task.head);
    WarpSums<16, kHead> result;
    const auto load = [&](const Walk& keys, int stage) {
      for (int side = 0; side < 2; ++side) {
        Tiles::fill(Tiles::passing(2 * stage + side), rule,
                    {side == 0 ? row.key : row.value, row.tokens, task.key_head, rule.key_heads},
                    keys.first);
      }
    };
    run_pipeline<kStages>(Walk(rule, row, task), load, [&](const Walk& keys, int stage) {
      auto scores = Tiles::dots(Tiles::owned(0), Tiles::passing(2 * stage));
      auto gradients = Tiles::dots(Tiles::owned(1), Tiles::passing(2 * stage + 1));
      apply_dropout(gradients, rule, [&](Place place) {
        return kept(rule, row, queries.query(place.half()), task.head, keys.first + place.column());
      });
      queries.take(scores, gradients, rule, row, keys.first);
      add_product(result, gradients, factor_of<true>(Tiles::passing(2 * stage)));
    });
    Tiles::store(result, rule, row.results[0], offset_of(rule, task.first, task.head, rule.heads),
                 rule.heads, task.end - task.first, rule.head_size);
  }

  AttentionRule rule;
  AttentionRow row;
};

template <typename Element, int kHead>
struct KeyGradientBlock {
  static constexpr int kQueries = kPassingTokens<Element, kHead>;
  using Task = KeyTask<kHead>;
  using Tiles = BackwardTiles<Element, kHead>;
  using Walk = QueryWalk<kQueries>;
  static constexpr int kThreads = Tiles::kThreads;
  static constexpr int kSharedBytes = Tiles::kBytes + kStages * 2 * kQueries * sizeof(float);

  __device__ __forceinline__ static float* scalars(int stage) {
    return reinterpret_cast<float*>(shared_memory() + Tiles::kBytes) + stage * 2 * kQueries;
  }

  __device__ __forceinline__ void load(const Walk& queries, int stage) const {
    for (int side = 0; side < 2; ++side) {
      Tiles::fill(Tiles::passing(2 * stage + side), rule,
                  {side == 0 ? row.query : row.gradient, row.tokens, queries.head, rule.heads},
                  queries.first);
    }
    copy_query_scalars(scalars(stage), rule, row, queries, thread_index(), kThreads);
  }

  __device__ __forceinline__ void operator()() const {
    const Task task(rule, row, Tiles::kOwned, static_cast<int>(blockIdx.x));
    for (int side = 0; side < 2; ++side) {
      Tiles::fill(Tiles::owned(side), rule,
                  {side == 0 ? row.key : row.value, row.tokens, task.key_head, rule.key_heads},
                  task.first);
    }
    const OwnedKeys<Element> keys(row, task.first + Tiles::warp_row());
    WarpSums<16, Task::kFeatures> of_keys;
    WarpSums<16, Task::kFeatures> of_values;
    const auto use = [&](const Walk& queries, int stage) {
      const auto factor = [&](Place place) {
        return kept(rule, row, queries.first + place.column(), queries.head,
                    keys.key(place.half()));
      };
      auto scores = Tiles::dots(Tiles::owned(0), Tiles::passing(2 * stage));
      auto gradients = Tiles::dots(Tiles::owned(1), Tiles::passing(2 * stage + 1));
      apply_dropout(gradients, rule, factor);
      OwnedKeys<Element>::take(scores, gradients, rule, keys.find_hidden(rule, row, queries),
                               scalars(stage));
      apply_dropout(scores, rule, factor);
      add_product(of_values, scores,
                  factor_of<true>(Tiles::passing(2 * stage + 1), task.first_feature));
      add_product(of_keys, gradients,
                  factor_of<true>(Tiles::passing(2 * stage), task.first_feature));
    };
    run_pipeline<kStages>(
        Walk(rule, row, task), [&](const Walk& queries, int stage) { load(queries, stage); }, use);
    const int64_t first =
        offset_of(rule, task.first_result, task.key_head, rule.key_heads) + task.first_feature;
    const int features = rule.head_size - task.first_feature;
    const int tokens = task.end - task.first;
    Tiles::store(of_keys, rule, row.results[0], first, rule.key_heads, tokens, features);
    Tiles::store(of_values, rule, row.results[1], first, rule.key_heads, tokens, features);
  }

  AttentionRule rule;
  AttentionRow row;
};

}  // namespace

void find_query_gradients_with_reference(Queue& queue, const AttentionRule& rule,
                                         const AttentionRow& row) {
  launch_by_head_size<QueryGradientBlock>(queue, rule, row);
}

void find_key_gradients_with_reference(Queue& queue, const AttentionRule& rule,
                                       const AttentionRow& row) {
  launch_by_head_size<KeyGradientBlock>(queue, rule, row);
}

}  // namespace lockstep::cuda

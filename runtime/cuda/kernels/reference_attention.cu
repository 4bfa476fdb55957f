// Attention's forward pass on every GPU. In 16 bits, probabilities are rounded before they enter
// the tensor cores.
#include "runtime/cuda/kernels/attention_tiles.cuh"

namespace lockstep::cuda {
namespace {

// The values arrive while the scores are found, and the next keys while the values are added.
template <typename Element, int kHead>
struct AttendBlock {
  static constexpr int kKeys = forward_keys(sizeof(Element), kHead);
  using Task = QueryTask;
  using Tiles = AttentionTiles<Element, kHead, 1, kKeys, 2>;
  static constexpr int kThreads = Tiles::kThreads;
  static constexpr int kSharedBytes = Tiles::kBytes;

  __device__ __forceinline__ void operator()() const {
    const Task task(rule, row, Tiles::kOwned, static_cast<int>(blockIdx.x));
    const int skipped = task.first - row.first_owned;
    Tiles::fill(Tiles::owned(0), rule, {row.query, row.owned, task.head, rule.heads}, skipped);
    PositionWalk<kKeys> walk(rule, row, task);
    const auto load = [&](int index, const std::byte* tensor) {
      if (!walk.is_done()) {
        Tiles::gather(Tiles::passing(index), rule,
                      {tensor, row.tokens, task.key_head, rule.key_heads},
                      [&](int place) { return walk.key(place); });
      }
      commit_copies();
    };
    const auto wait = [] {
      wait_for_copies<0>();
      __syncthreads();
    };
    load(0, row.key);
    RunningSoftmax<Element> softmax(row, task.first + Tiles::warp_row());
    WarpSums<16, kHead> output;
    for (wait(); !walk.is_done(); wait()) {
      load(1, row.value);
      typename Tiles::Scores scores = Tiles::dots(Tiles::owned(0), Tiles::passing(0));
      softmax.take(scores, rule, walk);
      softmax.correct(output);
      apply_dropout(scores, rule, [&](Place place) {
        return kept(rule, row, softmax.query(place.half()), task.head, walk.key(place.column()));
      });
      wait();
      walk.advance();
      load(0, row.key);
      add_product(output, scores, factor_of<true>(Tiles::passing(1)));
    }
    softmax.finish(output, rule, row, task.head);
    Tiles::store(output, rule, row.results[0], offset_of(rule, skipped, task.head, rule.heads),
                 rule.heads, task.end - task.first, rule.head_size);
  }

  AttentionRule rule;
  AttentionRow row;
};

}  // namespace

void attend_with_reference(Queue& queue, const AttentionRule& rule, const AttentionRow& row) {
  launch_by_head_size<AttendBlock>(queue, rule, row);
}

}  // namespace lockstep::cuda

// Attention's backward pass. Each warpgroup alternates between products and the arithmetic on their
// results, and the tensor cores serve one while the other does its arithmetic.
#include "runtime/cuda/kernels/hopper/attention.cuh"

namespace lockstep::cuda::hopper {
namespace {

// Two owned tiles, and two passing ones in each stage: those that make the scores, and those that
// make their gradients.
template <typename Element, int kHead, int kPassing>
struct BackwardTiles {
  using Owned = Tile<kOwned, kHead>;
  using Passing = Tile<kPassing, kHead>;
  using Scores = WarpSums<16, kPassing>;
  static constexpr int kStages =
      smaller((kTileBytes - 2 * Owned::kBytes) / (2 * Passing::kBytes), 4);
  using PassingRing = Ring<OwnedRing::kEnd, kStages>;

  __device__ __forceinline__ static Owned owned(int side) { return {side * Owned::kBytes}; }
  __device__ __forceinline__ static Passing passing(int stage, int side) {
    return {2 * Owned::kBytes + (2 * stage + side) * Passing::kBytes};
  }

  // The whole producer warp calls it, and then has the barrier at which the pair arrives.
  template <typename AnyRing, typename AnyTile>
  __device__ __forceinline__ static Barrier* load_pair(const AnyRing& ring, AnyTile first,
                                                       const CUtensorMap& first_map,
                                                       const CUtensorMap& second_map, Box box) {
    Barrier* const full = ring.wait_until_empty();
    // No lane may fall a whole phase behind.
    __syncwarp();
    if (lane_index() == 0) {
      arrive_announcing(full, 2 * AnyTile::kBytes);
      first.load(first_map, box, full);
      AnyTile{first.offset + AnyTile::kBytes}.load(second_map, box, full);
    }
    return full;
  }

  __device__ __forceinline__ static void find_dots(Scores& scores, Scores& gradients, int warp,
                                                   const PassingRing& ring) {
    ring.wait_until_full();
    pin_all(scores);
    pin_all(gradients);
    begin_products();
    start_dots<Element>(scores, owned(0), warp / kGroupWarps, passing(ring.stage, 0));
    start_dots<Element>(gradients, owned(1), warp / kGroupWarps, passing(ring.stage, 1));
    commit_products();
    wait_for_products<0>();
    pin_all(scores);
    pin_all(gradients);
  }
};

template <typename Element, int kHead>
struct QueryGradientBlock {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kSharedBytes = kBlockSharedBytes;
  static constexpr AttentionPass kPass = AttentionPass::kQueryGradient;
  static constexpr int kPassing = 8192 / kHead;

  using Task = QueryTask;
  using Walk = KeyWalk<kPassing>;
  using Tiles = BackwardTiles<Element, kHead, kPassing>;

  __device__ __forceinline__ void operator()() const { run_roles<40>(*this); }

  __device__ __forceinline__ static void start_barriers() {
    OwnedRing::start(1, kConsumerWarps);
    Tiles::PassingRing::start(1, kConsumerWarps);
  }

  __device__ __forceinline__ void produce() const {
    typename Tiles::PassingRing ring;
    launch.for_each_task([&](const AttentionPart& part, const Task& task, int round) {
      Tiles::load_pair(OwnedRing(round), Tiles::owned(0), part.query, part.gradient,
                       {0, task.head, task.first});
      for (Walk walk(launch.rule, part.row, task); !walk.is_done();
           walk.advance(), ring.advance()) {
        Tiles::load_pair(ring, Tiles::passing(ring.stage, 0), part.key, part.value,
                         {0, task.key_head, walk.first});
      }
    });
  }

  __device__ __forceinline__ void consume(int warp) const {
    const AttentionRule& rule = launch.rule;
    typename Tiles::PassingRing ring;
    SlabWriter writer(warp);
    launch.for_each_task([&](const AttentionPart& part, const Task& task, int round) {
      const OwnedQueries<Element> queries(rule, part.row, task.first + 16 * warp, task.head);
      WarpSums<16, kHead> result;
      OwnedRing(round).wait_until_full();
#pragma unroll 1
      for (Walk walk(rule, part.row, task); !walk.is_done(); walk.advance()) {
        typename Tiles::Scores scores;
        typename Tiles::Scores gradients;
        Tiles::find_dots(scores, gradients, warp, ring);
        queries.take(scores, gradients, rule, part.row, walk.first);
        Weights<Element, kPassing> weights;
        weights.round(gradients);
        pin_all(result);
        begin_products();
        weights.start_adding(result, Tiles::passing(ring.stage, 0));
        commit_products();
        wait_for_products<0>();
        pin_all(result);
        ring.release(ring.advance());
      }
      OwnedRing::release(0);
      writer.store<Element>(result, rule.result_type, part.results[0],
                            {0, task.head, task.first + 16 * warp});
    });
    SlabWriter::finish();
  }

  AttentionLaunch<Task> launch;
};

// A block has one task, as the registers hold nothing more.
template <typename Element, int kHead>
struct KeyGradientBlock {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kSharedBytes = kBlockSharedBytes;
  static constexpr AttentionPass kPass = AttentionPass::kKeyGradient;
  static constexpr int kPassing = kHead > 128 ? 32 : 64;

  using Task = KeyTask<kHead>;
  using Walk = QueryWalk<kPassing>;
  using Tiles = BackwardTiles<Element, kHead, kPassing>;

  // A stage also has its queries' normalizers and deltas, which the producer's lanes copy.
  __device__ __forceinline__ static float* scalars(int stage) {
    return reinterpret_cast<float*>(barrier_at(kBarrierCount)) + stage * 2 * kPassing;
  }

  __device__ __forceinline__ void operator()() const { run_roles<40>(*this); }

  __device__ __forceinline__ static void start_barriers() {
    OwnedRing::start(1, kConsumerWarps);
    Tiles::PassingRing::start(1 + kWarpSize, kConsumerWarps);
  }

  __device__ __forceinline__ void produce() const {
    typename Tiles::PassingRing ring;
    launch.visit_task(blockIdx.x, [&](const AttentionPart& part, const Task& task) {
      Tiles::load_pair(OwnedRing(0), Tiles::owned(0), part.key, part.value,
                       {0, task.key_head, task.first});
      for (Walk walk(launch.rule, part.row, task); !walk.is_done();
           walk.advance(), ring.advance()) {
        Barrier* const full = Tiles::load_pair(ring, Tiles::passing(ring.stage, 0), part.query,
                                               part.gradient, {0, walk.head, walk.first});
        copy_query_scalars(scalars(ring.stage), launch.rule, part.row, walk, lane_index(),
                           kWarpSize);
        arrive_after_copies(full);
      }
    });
    // A thread must outlive its copies.
    commit_copies();
    wait_for_copies<0>();
  }

  __device__ __forceinline__ void consume(int warp) const {
    const AttentionRule& rule = launch.rule;
    typename Tiles::PassingRing ring;
    SlabWriter writer(warp);
    launch.visit_task(blockIdx.x, [&](const AttentionPart& part, const Task& task) {
      const OwnedKeys<Element> keys(part.row, task.first + 16 * warp);
      WarpSums<16, Task::kFeatures> of_keys;
      WarpSums<16, Task::kFeatures> of_values;
      const auto features = [&](int side) {
        auto tile = Tiles::passing(ring.stage, side);
        tile.offset += task.first_feature / kPanelColumns * tile.kPanelBytes;
        return tile;
      };
      Walk walk(rule, part.row, task);
      OwnedRing(0).wait_until_full();
#pragma unroll 1
      for (; !walk.is_done(); walk.advance()) {
        typename Tiles::Scores scores;
        typename Tiles::Scores gradients;
        const uint32_t hidden = keys.find_hidden(rule, part.row, walk);
        Tiles::find_dots(scores, gradients, warp, ring);
        OwnedKeys<Element>::take(scores, gradients, rule, hidden, scalars(ring.stage));
        Weights<Element, kPassing> probabilities;
        Weights<Element, kPassing> weights;
        probabilities.round(scores);
        weights.round(gradients);
        pin_all(of_keys);
        pin_all(of_values);
        begin_products();
        probabilities.start_adding(of_values, features(1));
        weights.start_adding(of_keys, features(0));
        commit_products();
        wait_for_products<0>();
        pin_all(of_keys);
        pin_all(of_values);
        ring.release(ring.advance());
      }
      const Box box = {task.first_feature, task.key_head, task.first_result + 16 * warp};
      writer.store<Element>(of_keys, rule.result_type, part.results[0], box);
      writer.store<Element>(of_values, rule.result_type, part.results[1], box);
    });
    SlabWriter::finish();
  }

  AttentionLaunch<Task> launch;
};

}  // namespace

void launch_query_gradients(Queue& queue, const AttentionRule& rule,
                            std::span<const AttentionRow> rows) {
  launch_by_head_size<QueryGradientBlock>(queue, rule, rows);
}

void launch_key_gradients(Queue& queue, const AttentionRule& rule,
                          std::span<const AttentionRow> rows) {
  launch_by_head_size<KeyGradientBlock>(queue, rule, rows);
}

}  // namespace lockstep::cuda::hopper

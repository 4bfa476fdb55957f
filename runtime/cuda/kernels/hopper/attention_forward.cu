// Attention's forward pass, in the manner of FlashAttention-3: the softmax of one tile runs beside
// the product of the tile before with its values.
#include "runtime/cuda/kernels/hopper/attention.cuh"

namespace lockstep::cuda::hopper {
namespace {

template <typename Element, int kHead>
struct AttendBlock {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kSharedBytes = kBlockSharedBytes;
  static constexpr AttentionPass kPass = AttentionPass::kForward;
  static constexpr int kPassing = forward_keys(sizeof(Element), kHead);

  using Task = QueryTask;
  using Walk = PositionWalk<kPassing>;
  using Owned = Tile<kOwned, kHead>;
  using Passing = Tile<kPassing, kHead>;
  static constexpr int kStages = smaller((kTileBytes - Owned::kBytes) / (2 * Passing::kBytes), 4);
  using Keys = Ring<OwnedRing::kEnd, kStages>;
  using Values = Ring<Keys::kEnd, kStages>;

  __device__ __forceinline__ static Passing keys_at(int stage) {
    return {Owned::kBytes + stage * Passing::kBytes};
  }
  __device__ __forceinline__ static Passing values_at(int stage) {
    return keys_at(kStages + stage);
  }

  __device__ __forceinline__ void operator()() const { run_roles<kHead == 128 ? 24 : 40>(*this); }

  __device__ __forceinline__ static void start_barriers() {
    OwnedRing::start(1, kConsumerWarps);
    Keys::start(1, kConsumerWarps);
    Values::start(1, kConsumerWarps);
  }

  // The engine cannot gather the tile in which a shared prompt ends, so the warp copies that one.
  __device__ __forceinline__ void gather(Passing tile, const std::byte* tensor, int tokens,
                                         int key_head, const Walk& walk) const {
    constexpr int kVectors = kHead / kPackSize;
    const AttentionRule& rule = launch.rule;
#pragma unroll 1
    for (int index = lane_index(); index < kPassing * kVectors; index += kWarpSize) {
      const int feature = index % kVectors * kPackSize;
      const int key = walk.key(index / kVectors);
      const bool is_there = key < tokens && feature < rule.head_size;
      const int64_t offset =
          is_there ? offset_of(rule, key, key_head, rule.key_heads) + feature : 0;
      start_copy<sizeof(uint4)>(tile.panel(feature / kPanelColumns) +
                                    swizzled(index / kVectors, feature % kPanelColumns * 2),
                                tensor + offset * sizeof(Element), is_there ? sizeof(uint4) : 0);
    }
    commit_copies();
    wait_for_copies<0>();
    publish_to_engines();
    __syncwarp();
  }

  __device__ __forceinline__ void produce() const {
    Keys keys;
    Values values;
    launch.for_each_task([&](const AttentionPart& part, const Task& task, int round) {
      Barrier* const owned = OwnedRing(round).wait_until_empty();
      __syncwarp();
      if (lane_index() == 0) {
        arrive_announcing(owned, Owned::kBytes);
        Owned{0}.load(part.query, {0, task.head, task.first - part.row.first_owned}, owned);
      }
      for (Walk walk(launch.rule, part.row, task); !walk.is_done(); walk.advance()) {
        const auto load = [&](Barrier* full, Passing tile, const CUtensorMap& map,
                              const std::byte* tensor) {
          // No lane may fall a whole phase behind.
          __syncwarp();
          if (!walk.is_one_run()) {
            gather(tile, tensor, part.row.tokens, task.key_head, walk);
            if (lane_index() == 0) {
              arrive(full);
            }
          } else if (lane_index() == 0) {
            arrive_announcing(full, Passing::kBytes);
            tile.load(map, {0, task.key_head, walk.key(0)}, full);
          }
        };
        load(keys.wait_until_empty(), keys_at(keys.stage), part.key, part.row.key);
        load(values.wait_until_empty(), values_at(values.stage), part.value, part.row.value);
        keys.advance();
        values.advance();
      }
    });
  }

  struct Consumer {
    int warp;
    Keys keys;
    Values values;
    SlabWriter writer;
  };

  __device__ __forceinline__ void consume(int warp) const {
    Consumer own = {.warp = warp, .writer = SlabWriter(warp)};
    launch.for_each_task([&](const AttentionPart& part, const Task& task, int round) {
      attend(own, part, task, round);
    });
    SlabWriter::finish();
  }

  __device__ __forceinline__ void attend(Consumer& own, const AttentionPart& part, const Task& task,
                                         int round) const {
    const AttentionRule& rule = launch.rule;
    RunningSoftmax<Element> softmax(part.row, task.first + 16 * own.warp);
    Walk walk(rule, part.row, task);
    WarpSums<16, kPassing> scores;
    WarpSums<16, kHead> output;
    Weights<Element, kPassing> weights;
    const auto start_scores = [&] {
      own.keys.wait_until_full();
      pin_all(scores);
      begin_products();
      start_dots<Element>(scores, Owned{0}, own.warp / kGroupWarps, keys_at(own.keys.stage));
      commit_products();
    };
    const auto take_scores = [&] {
      pin_all(scores);
      Keys::release(own.keys.advance());
      softmax.take(scores, rule, walk);
      walk.advance();
    };
    const auto start_output = [&] {
      own.values.wait_until_full();
      pin_all(output);
      begin_products();
      weights.start_adding(output, values_at(own.values.stage));
      commit_products();
    };
    const auto finish_output = [&] {
      wait_for_products<0>();
      pin_all(output);
      weights.pin_pairs();
      Values::release(own.values.advance());
    };

    OwnedRing(round).wait_until_full();
    start_scores();
    wait_for_products<0>();
    take_scores();
    weights.round(scores);
#pragma unroll 1
    while (!walk.is_done()) {
      start_scores();
      start_output();
      wait_for_products<1>();
      take_scores();
      finish_output();
      softmax.correct(output);
      weights.round(scores);
    }
    OwnedRing::release(0);
    start_output();
    finish_output();
    softmax.finish(output, rule, part.row, task.head);
    own.writer.template store<Element>(
        output, rule.result_type, part.results[0],
        {0, task.head, task.first - part.row.first_owned + 16 * own.warp});
  }

  AttentionLaunch<Task> launch;
};

}  // namespace

void launch_attention(Queue& queue, const AttentionRule& rule, std::span<const AttentionRow> rows) {
  launch_by_head_size<AttendBlock>(queue, rule, rows);
}

}  // namespace lockstep::cuda::hopper

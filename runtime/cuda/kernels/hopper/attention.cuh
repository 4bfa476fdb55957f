// What Hopper's three attention kernels share. A block owns 128 tokens, 64 to a warpgroup.
#pragma once

#include "runtime/cuda/kernels/attention_scores.cuh"
#include "runtime/cuda/kernels/hopper/pipeline.cuh"

namespace lockstep::cuda::hopper {

inline constexpr int kOwned = 128;
static_assert(kOwnedKeysMultiple % kOwned == 0);

struct AttentionPart {
  CUtensorMap query;
  CUtensorMap key;
  CUtensorMap value;
  CUtensorMap gradient;
  CUtensorMap results[2];
  AttentionRow row;
  int first_task;
};

template <typename Task>
struct AttentionLaunch {
  // Calls visit(part, task, round) for each of the block's. Every other round runs backwards
  // through the blocks, which evens out tasks that get ever shorter.
  template <typename Visit>
  __device__ __forceinline__ void for_each_task(Visit visit) const {
    const int blocks = static_cast<int>(gridDim.x);
#pragma unroll 1
    for (int round = 0;; ++round) {
      const int index = round * blocks + (round % 2 == 0 ? blockIdx.x : blocks - 1 - blockIdx.x);
      if (index >= tasks) {
        return;
      }
      visit_task(index,
                 [&](const AttentionPart& part, const Task& task) { visit(part, task, round); });
    }
  }

  template <typename Visit>
  __device__ __forceinline__ void visit_task(int index, Visit visit) const {
    int found = 0;
    while (found + 1 < part_count && index >= parts[found + 1].first_task) {
      ++found;
    }
    const AttentionPart& part = parts[found];
    visit(part, Task(rule, part.row, kOwned, index - part.first_task));
  }

  AttentionPart parts[kMostAttentionRows];
  AttentionRule rule;
  int part_count;
  int tasks;
};

// The owned tiles have one stage, which each of a block's tasks uses once.
struct OwnedRing : Ring<0, 1> {
  __device__ __forceinline__ explicit OwnedRing(int round) { skip(round); }
};

// Starts scores = the warpgroup's owned tokens, each against every passing one.
template <typename Element, int kPassing, int kHead>
__device__ __forceinline__ void start_dots(WarpSums<16, kPassing>& scores,
                                           Tile<kOwned, kHead> owned, int group,
                                           Tile<kPassing, kHead> passing) {
  owned.offset += group * 64 * kRowBytes;
#pragma unroll
  for (int depth = 0; depth < kHead; depth += 16) {
    start_product<Element, false, false>(scores.values[0], owned.template part<false>(0, depth),
                                         passing.template part<false>(0, depth), depth > 0);
  }
}

// A warp's weights for the passing tokens, rounded for the tensor cores.
template <typename Element, int kPassing>
struct Weights {
  __device__ __forceinline__ void round(const WarpSums<16, kPassing>& weights) {
#pragma unroll
    for (int block = 0; block < kPassing / 16; ++block) {
      round_to_fragment<Element>(weights, block, pairs[block]);
    }
    pin_pairs();
  }

  // Starts sums += weights × the passing tokens' features.
  template <int kFeatures, int kHead>
  __device__ __forceinline__ void start_adding(WarpSums<16, kFeatures>& sums,
                                               Tile<kPassing, kHead> passing) const {
#pragma unroll
    for (int block = 0; block < kPassing / 16; ++block) {
      start_product<Element>(sums.values[0], pairs[block],
                             passing.template part<true>(0, 16 * block));
    }
  }

  __device__ __forceinline__ void pin_pairs() {
#pragma unroll
    for (int index = 0; index < kPassing / 4; ++index) {
      pin(pairs[index / 4][index % 4]);
    }
  }

  uint32_t pairs[kPassing / 16][4];
};

template <typename Block>
void launch_rows(Queue& queue, const AttentionRule& rule, std::span<const AttentionRow> rows) {
  constexpr bool kOwnsKeys = Block::kPass == AttentionPass::kKeyGradient;
  const auto heads_map = [&](const std::byte* data, ElementType type, int heads, int tokens,
                             int box) {
    return map_of(queue, {data,
                          type,
                          {rule.head_size, heads, tokens},
                          {rule.head_size, int64_t{rule.head_size} * heads},
                          {1, box}});
  };
  Block block = {{.rule = rule}};
  for (const AttentionRow& row : rows) {
    AttentionPart& part = block.launch.parts[block.launch.part_count++];
    const int query_box = kOwnsKeys ? Block::kPassing : kOwned;
    const int key_box = kOwnsKeys ? kOwned : Block::kPassing;
    part.query =
        heads_map(row.query, rule.type, rule.heads, kOwnsKeys ? row.tokens : row.owned, query_box);
    part.key = heads_map(row.key, rule.type, rule.key_heads, row.tokens, key_box);
    part.value = heads_map(row.value, rule.type, rule.key_heads, row.tokens, key_box);
    if (row.gradient != nullptr) {
      part.gradient = heads_map(row.gradient, rule.type, rule.heads, row.tokens, query_box);
    }
    for (int side = 0; side < (kOwnsKeys ? 2 : 1); ++side) {
      part.results[side] =
          heads_map(row.results[side], rule.result_type, kOwnsKeys ? rule.key_heads : rule.heads,
                    (rule.grains - 1) * row.grain_stride + row.owned, 16);
    }
    part.row = row;
    part.first_task = block.launch.tasks;
    block.launch.tasks += Block::Task::count(rule, row, kOwned);
  }
  const int tasks = block.launch.tasks;
  const bool is_persistent = choice_for(queue, Block::kPass).is_persistent;
  launch_blocks(queue, is_persistent ? std::min(tasks, queue.multiprocessors) : tasks, block);
}

template <template <typename, int> typename Block>
void launch_by_head_size(Queue& queue, const AttentionRule& rule,
                         std::span<const AttentionRow> rows) {
  with_half_type(rule.type, [&](auto element) {
    using Element = decltype(element);
    if (rule.head_size <= 64) {
      launch_rows<Block<Element, 64>>(queue, rule, rows);
    } else if (rule.head_size <= 128) {
      launch_rows<Block<Element, 128>>(queue, rule, rows);
    } else {
      launch_rows<Block<Element, 256>>(queue, rule, rows);
    }
  });
}

}  // namespace lockstep::cuda::hopper

// The language-model head with its loss. Logits exist only a block at a time, in scratch memory
// that fits the second-level cache, and the backward kernel computes them again.
#include <cfloat>

#include "runtime/cuda/kernels/packs.cuh"
#include "runtime/device/head_operands.h"

namespace lockstep::cuda {
namespace {

// Vocabulary entries in a block, counted from the start of a grain. It is part of the order of
// sums.
constexpr int64_t kBlockEntries = 8192;
constexpr int64_t kBlockFloats = kHeadChunkTokens * kBlockEntries;
static_assert(2 * kBlockFloats * sizeof(float) <= kPassingScratchBytes);

// The logits of some tokens for some entries of this shard.
struct LogitBlock {
  const float* logits;
  int64_t stride;
  int64_t entries;
  const int32_t* labels;
  int64_t first_id;

  __device__ __forceinline__ int64_t label_of(int64_t token) const {
    return labels[token] - first_id;
  }
};

Operand hidden_of(const Head& head, TokenSpan tokens) {
  return token_rows(head.hidden, tokens.row).from(tokens.first, 0);
}

LogitBlock find_logits(Queue& queue, const Head& head, TokenSpan tokens, int64_t first,
                       int64_t entries) {
  const int64_t stride = round_up(entries, kPackSize);
  const ProductTerm term = {hidden_of(head, tokens), head.entries_from(first).transposed(),
                            head.width};
  if (entries > 0) {
    multiply(queue,
             {tokens.count, entries, {&term, 1}, 1, rows_of(queue.passing<float>(), stride)});
  }
  return {queue.passing<float>(), stride, entries,
          head.labels.at<int32_t>(tokens.row, tokens.first), head.first_entry + first};
}

// Each token's statistics lie `stride` apart.
void add_to_statistics(Queue& queue, LogitBlock block, int64_t tokens, bool is_first,
                       HeadStatistics* statistics, int64_t stride) {
  launch_warps(queue, tokens, [=] __device__(int64_t token) {
    const float* logits = block.logits + token * block.stride;
    const HeadStatistics before =
        is_first ? HeadStatistics{-FLT_MAX, 0, 0} : statistics[token * stride];
    float maximum = before.maximum;
    float total = 0;
    for_each_pack_of_lane(block.entries, [&](int64_t first, int count) {
      Pack pack = load_pack(logits + first, count);
      const float earlier = maximum;
      for_each_in_pack([&](int index) {
        pack[index] = index < count ? pack[index] : -INFINITY;
        maximum = fmaxf(maximum, pack[index]);
      });
      total *= __expf(earlier - maximum);
      for_each_in_pack([&](int index) { total += __expf(pack[index] - maximum); });
    });
    const float largest = maximum_over_lanes(maximum);
    total = sum_over_lanes(total * __expf(maximum - largest));
    if (lane_index() == 0) {
      const int64_t label = block.label_of(token);
      statistics[token * stride] = {
          largest, before.total * __expf(before.maximum - largest) + total,
          label >= 0 && label < block.entries ? logits[label] : before.label_logit};
    }
  });
}

void head_statistics(Queue& queue, const KernelCall& call) {
  const Head head(call);
  for_each_head_chunk(head.hidden, [&](TokenSpan tokens) {
    auto* statistics =
        reinterpret_cast<HeadStatistics*>(call.outputs[0].at(tokens.row, tokens.first));
    for (int64_t grain = 0; grain < head.grains; ++grain) {
      const int64_t begin = grain * head.grain_size;
      // A grain of nothing but padding still gets its statistics.
      for (int64_t first = begin; first == begin || first < head.grain_end(grain);
           first += kBlockEntries) {
        const int64_t entries =
            std::clamp<int64_t>(head.grain_end(grain) - first, 0, kBlockEntries);
        add_to_statistics(queue, find_logits(queue, head, tokens, first, entries), tokens.count,
                          first == begin, statistics + grain, head.grains);
      }
    }
  });
}

void head_log_probs(Queue& queue, const KernelCall& call) {
  const int64_t grains = call.inputs[0].width() / kHeadStatistics;
  const auto* statistics = call.inputs[0].as<HeadStatistics>();
  auto* log_probs = call.outputs[0].as<float>();
  auto* normalizers = call.outputs[1].as<float>();
  auto* hits = call.outputs.size() > 2 ? call.outputs[2].as<float>() : nullptr;
  for (const LiveRun run : token_runs(call.inputs[0])) {
    launch_threads(queue, run.count, [=] __device__(int64_t index) {
      const int64_t token = run.offset + index;
      const float hit =
          find_log_prob(statistics + token * grains, grains, log_probs[token], normalizers[token]);
      if (hits != nullptr) {
        hits[token] = hit;
      }
    });
  }
}

// The gradient of log p(label) by a logit is [the logit is the label's] - its probability. It is
// rounded to the weight's type.
Operand find_logit_gradients(Queue& queue, const KernelCall& call, TokenSpan tokens,
                             LogitBlock block) {
  const Array result(reinterpret_cast<std::byte*>(queue.passing<float>() + kBlockFloats),
                     call.inputs[1].type);
  const float* normalizers = call.inputs[3].at(tokens.row, tokens.first);
  const float* gradients = call.inputs[4].at(tokens.row, tokens.first);
  const int64_t packs = block.stride / kPackSize;
  launch_threads(queue, tokens.count * packs, [=] __device__(int64_t item) {
    const int64_t token = item / packs;
    const int64_t first = item % packs * kPackSize;
    const int count = pack_count(first, block.entries);
    Pack pack = load_pack(block.logits + item * kPackSize, count);
    for_each_in_pack([&](int index) {
      pack[index] = -gradients[token] * __expf(pack[index] - normalizers[token]);
      pack[index] += first + index == block.label_of(token) ? gradients[token] : 0;
    });
    result.store(item * kPackSize, count, pack);
  });
  return {result.data, result.type, block.stride};
}

void add_block_gradients(Queue& queue, const KernelCall& call, TokenSpan tokens, int64_t first,
                         int64_t entries, float* partial) {
  const Head head(call);
  const Operand of_logits =
      find_logit_gradients(queue, call, tokens, find_logits(queue, head, tokens, first, entries));
  const ProductTerm to_hidden = {of_logits, head.entries_from(first), entries};
  multiply(queue, {.rows = tokens.count,
                   .columns = head.width,
                   .terms = {&to_hidden, 1},
                   .result = rows_of(partial, head.width),
                   .is_added = true,
                   .right_is_depth_major = true});
  const ProductTerm to_weight = {of_logits.transposed(), hidden_of(head, tokens), tokens.count};
  multiply(queue, {.rows = entries,
                   .columns = head.width,
                   .terms = {&to_weight, 1},
                   .result = weight_rows(GradientRule::sum_of(call)).from(first, 0),
                   .is_added = true,
                   .rule = GradientRule::of(call),
                   .left_is_depth_major = true,
                   .right_is_depth_major = true});
}

void head_grad(Queue& queue, const KernelCall& call) {
  const Head head(call);
  for_each_head_chunk(head.hidden, [&](TokenSpan tokens) {
    const int64_t size = tokens.count * head.width;
    const TensorView partials = {call.workspace.data(), ElementType::kFloat32, {head.grains, size}};
    if (partials.bytes() > std::ssize(call.workspace)) {
      queue.fail("the workspace is too small");
      return;
    }
    clear_live(queue, partials);
    for (int64_t grain = 0; grain < head.grains; ++grain) {
      const int64_t end = head.grain_end(grain);
      for (int64_t first = grain * head.grain_size; first < end; first += kBlockEntries) {
        add_block_gradients(queue, call, tokens, first, std::min(kBlockEntries, end - first),
                            partials.at(grain));
      }
    }
    const TensorView& result = call.outputs[0];
    sum_parts(queue, partials,
              {result.element(result.offset_of(tokens.row, tokens.first)), result.type, {size}});
  });
}

}  // namespace

KernelTable head_kernels() {
  return {{"head_statistics", head_statistics},
          {"head_log_probs", head_log_probs},
          {"head_grad", head_grad}};
}

}  // namespace lockstep::cuda

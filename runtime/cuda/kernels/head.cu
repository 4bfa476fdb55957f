// The language-model head with its loss. Logits never leave the registers: the forward product
// keeps only their statistics, and the backward kernel computes them again and stores their
// gradients, a chunk of the vocabulary at a time.
#include <cfloat>

#include "runtime/cpu/sum_tree.h"
#include "runtime/cuda/kernels/packs.cuh"
#include "runtime/cuda/kernels/product_ends.cuh"

namespace lockstep::cuda {
namespace {

// With more, a chunk's gradients would leave the second-level cache before they are used.
constexpr int64_t kMostChunkEntries = 8192;

// The largest multiple of the widest tile's side that is at most `most`, if there is one.
int64_t in_whole_tiles(int64_t most) {
  constexpr int64_t kSide = 256;
  return most >= kSide ? most / kSide * kSide : most / kGrainAlignment * kGrainAlignment;
}

Operand hidden_of(const Head& head, TokenSpan tokens) {
  return token_rows(head.hidden, tokens.row).from(tokens.first, 0);
}

LogitWork logit_work(const KernelCall& call, LogitWork::Kind kind, TokenSpan tokens,
                     int64_t first_entry) {
  const Head head(call);
  const LogitRule rule(call);
  return {kind, rule.cap, rule.inverse_temperature,
          static_cast<int32_t>(head.first_entry + first_entry),
          head.labels.at<int32_t>(tokens.row, tokens.first)};
}

// A thread joins the spans of one token and grain, in their order.
void join_spans(Queue& queue, const VocabularyShard& head, const int32_t* labels, TokenSpan tokens,
                HeadStatistics* statistics) {
  const auto* all_spans = queue.passing<SpanStatistics>();
  const int64_t grains = head.grains;
  const int64_t grain_size = head.grain_size;
  const int64_t real_entries = head.real_entries;
  const int64_t first_entry = head.first_entry;
  launch_threads(queue, grains * tokens.count, [=] __device__(int64_t item) {
    const int64_t grain = item / tokens.count;
    const int64_t token = item % tokens.count;
    const int64_t entries = larger(smaller(grain_size, real_entries - grain * grain_size), 0);
    const int64_t end = divide_up(entries, kSpanEntries) * tokens.count;
    const SpanStatistics* spans =
        all_spans + grain * divide_up(grain_size, kSpanEntries) * tokens.count + token;
    float maximum = -FLT_MAX;
#pragma unroll 8
    for (int64_t index = 0; index < end; index += tokens.count) {
      maximum = fmaxf(maximum, spans[index].maximum);
    }
    double total = 0;
#pragma unroll 8
    for (int64_t index = 0; index < end; index += tokens.count) {
      total += spans[index].total * power_of_two((spans[index].maximum - maximum) * kLog2E);
    }
    HeadStatistics& own = statistics[token * grains + grain];
    const int64_t label = labels[token] - first_entry - grain * grain_size;
    own = {maximum, static_cast<float>(total), label >= 0 && label < entries ? own.label_logit : 0};
  });
}

// Calls find_spans(tokens, a LogitWork for each grain), for as many tokens as there is room for.
template <typename FindSpans>
void find_statistics(Queue& queue, const KernelCall& call, const VocabularyShard& shard,
                     FindSpans find_spans) {
  const LogitRule rule(call);
  const int64_t spans = divide_up(shard.grain_size, kSpanEntries);
  const int64_t most_tokens =
      in_whole_tiles(kPassingScratchBytes / (shard.grains * spans * sizeof(SpanStatistics)));
  for_each_span(call.inputs[0], std::max<int64_t>(most_tokens, 1), [&](TokenSpan tokens) {
    const int32_t* labels = call.inputs.back().at<int32_t>(tokens.row, tokens.first);
    auto* statistics =
        reinterpret_cast<HeadStatistics*>(call.outputs[0].at(tokens.row, tokens.first));
    std::vector<LogitWork> works;
    works.reserve(shard.grains);
    for (int64_t grain = 0; grain < shard.grains; ++grain) {
      works.push_back({LogitWork::kStatistics, rule.cap, rule.inverse_temperature,
                       static_cast<int32_t>(shard.first_entry + grain * shard.grain_size), labels,
                       queue.passing<SpanStatistics>() + grain * spans * tokens.count,
                       statistics + grain, shard.grains});
    }
    find_spans(tokens, works);
    join_spans(queue, shard, labels, tokens, statistics);
  });
}

int64_t entries_of(const VocabularyShard& shard, int64_t grain) {
  return std::max<int64_t>(shard.grain_end(grain) - grain * shard.grain_size, 0);
}

void head_statistics(Queue& queue, const KernelCall& call) {
  const Head head(call);
  find_statistics(queue, call, head, [&](TokenSpan tokens, std::span<const LogitWork> works) {
    std::vector<ProductTerm> terms(head.grains);
    std::vector<Product> products;
    for (int64_t grain = 0; grain < head.grains; ++grain) {
      terms[grain] = {hidden_of(head, tokens),
                      head.entries_from(grain * head.grain_size).transposed(), head.width};
      products.push_back({.rows = tokens.count,
                          .columns = entries_of(head, grain),
                          .terms = {&terms[grain], 1},
                          .logits = works[grain]});
    }
    multiply(queue, products);
  });
}

// A warp reads a span of eight tokens into the lanes that a product would have left it in.
void read_spans(Queue& queue, const float* products, int64_t stride, int tokens, int entries,
                const LogitWork& work) {
  const int64_t spans = divide_up(entries, kSpanEntries);
  launch_warps(queue, spans * divide_up(tokens, 8), [=] __device__(int64_t item) {
    const Corner at = {static_cast<int>(item / spans) * 8 + lane_index() / 4,
                       static_cast<int>(item % spans) * kSpanEntries, tokens, entries};
    LogitSpan span;
    span.for_each([&](int distance, float& value) {
      const int column = at.column + Place::first_column() + distance;
      value = at.row < tokens && column < entries ? products[at.row * stride + column] : 0;
    });
    span.find_statistics(work, at);
  });
}

void logit_statistics(Queue& queue, const KernelCall& call) {
  const TensorView& stored = call.inputs[0];
  const VocabularyShard shard(call, stored.width());
  find_statistics(queue, call, shard, [&](TokenSpan tokens, std::span<const LogitWork> works) {
    for (int64_t grain = 0; grain < shard.grains; ++grain) {
      read_spans(queue, stored.at(tokens.row, tokens.first) + grain * shard.grain_size,
                 stored.width(), static_cast<int>(tokens.count),
                 static_cast<int>(entries_of(shard, grain)), works[grain]);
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

// The backward pass of one block of tokens. Each grain's chain goes on from chunk to chunk through
// a stack of float32 sums in the workspace, so the size of a chunk changes no bit.
class HeadBackward {
 public:
  HeadBackward(Queue& queue, const KernelCall& call, TokenSpan tokens)
      : queue_(queue),
        call_(call),
        head_(call),
        tokens_(tokens),
        level_size_(tokens.count * head_.width),
        chunk_size_(std::min({round_up(head_.grain_size, kSpanEntries), kMostChunkEntries,
                              in_whole_tiles(kPassingScratchBytes / tokens.count /
                                             element_bytes(head_.weight.type))})),
        of_logits_{queue.passing<std::byte>(), head_.weight.type, chunk_size_} {}

  void run() {
    const int64_t levels = std::bit_width(static_cast<uint64_t>(head_.grains));
    if (chunk_size_ == 0 || levels * level_size_ * sizeof(float) > call_.workspace.size()) {
      queue_.fail("a block of the head has more tokens than its workspace holds");
      return;
    }
    for (int64_t grain = 0; grain < head_.grains; ++grain) {
      int64_t first = grain * head_.grain_size;
      // A grain of nothing but padding still takes its place in the tree.
      const int64_t end = std::max(head_.grain_end(grain), first);
      do {
        const int64_t entries = std::min(chunk_size_, end - first);
        find_logit_gradients(first, entries);
        add_hidden_gradient(grain, first, entries, first + entries == end);
        if (call_.outputs.size() > 1) {
          add_weight_gradient(first, entries);
        }
        first += entries;
      } while (first < end);
    }
  }

 private:
  void multiply_one(Product product, const ProductTerm& term) {
    product.terms = {&term, 1};
    multiply(queue_, {&product, 1});
  }

  // They are rounded to the weight's type.
  void find_logit_gradients(int64_t first, int64_t entries) {
    LogitWork work = logit_work(call_, LogitWork::kGradients, tokens_, first);
    work.normalizers = call_.inputs[3].at(tokens_.row, tokens_.first);
    work.gradients = call_.inputs[4].at(tokens_.row, tokens_.first);
    multiply_one({.rows = tokens_.count, .columns = entries, .result = of_logits_, .logits = work},
                 {hidden_of(head_, tokens_), head_.entries_from(first).transposed(), head_.width});
  }

  void add_hidden_gradient(int64_t grain, int64_t first, int64_t entries, bool ends_grain) {
    const cpu::TreeStep step = cpu::tree_step(grain, head_.grains);
    float* top = reinterpret_cast<float*>(call_.workspace.data()) + step.level * level_size_;
    const int merges = ends_grain ? step.merges : 0;
    const Operand result = ends_grain && grain + 1 == head_.grains
                               ? token_rows(call_.outputs[0], tokens_.row).from(tokens_.first, 0)
                               : rows_of(top - merges * level_size_, head_.width);
    multiply_one({.rows = tokens_.count,
                  .columns = head_.width,
                  .result = result,
                  .right_is_depth_major = true,
                  .earlier = {top, level_size_, first > grain * head_.grain_size, merges}},
                 {of_logits_, head_.entries_from(first), entries});
  }

  void add_weight_gradient(int64_t first, int64_t entries) {
    const Operand sum = weight_rows(GradientRule::sum_of(call_)).from(first, 0);
    multiply_one(gradient_product(call_, sum, entries, head_.width),
                 {of_logits_.transposed(), hidden_of(head_, tokens_), tokens_.count});
  }

  Queue& queue_;
  const KernelCall& call_;
  const Head head_;
  const TokenSpan tokens_;
  const int64_t level_size_;
  const int64_t chunk_size_;
  const Operand of_logits_;
};

// Serves `head_input_grad` too, which has only the first output.
void head_grad(Queue& queue, const KernelCall& call) {
  for_each_head_block(call, [&](TokenSpan tokens) { HeadBackward(queue, call, tokens).run(); });
}

}  // namespace

KernelTable head_kernels() {
  return {{"head_statistics", head_statistics},
          {"logit_statistics", logit_statistics},
          {"head_log_probs", head_log_probs},
          {"head_grad", head_grad},
          {"head_input_grad", head_grad}};
}

}  // namespace lockstep::cuda

// Flash attention, from a call to its launches. The backward pass is two kernels, one that owns
// queries and one that owns keys, so it needs no atomics.
#include "runtime/cuda/kernels/attention.h"
#include "runtime/cuda/kernels/hopper/hopper.h"
#include "runtime/cuda/kernels/launch.cuh"

namespace lockstep::cuda {

AttentionRule::AttentionRule(const KernelCall& call)
    : scores(call),
      exponent_scale((scores.cap > 0 ? scores.cap : scores.scale) * kLog2E),
      dropout(call),
      type(call.inputs[0].type),
      result_type(call.outputs[0].type),
      head_size(static_cast<int>(call.integer("head_size"))),
      heads(static_cast<int>(call.inputs[0].width() / head_size)),
      key_heads(static_cast<int>(call.inputs[1].width() / head_size)),
      first_head(static_cast<int>(call.shard_index * heads)) {}

namespace {

// The whole warp looks at all keys before `token`.
__device__ __forceinline__ Segment segment_of(const int32_t* limits, int token) {
  int seen = 0;
  int farthest = 0;
  int begin = 0;
#pragma unroll 8
  for (int key = lane_index(); key < token; key += kWarpSize) {
    const bool is_seen = limits[key] > token;
    seen += is_seen ? 1 : 0;
    farthest = is_seen ? larger(farthest, token - key) : farthest;
    begin = is_seen ? begin : key + 1;
  }
  begin = largest_in_warp(begin);
  const int first = token - largest_in_warp(farthest);
  return {begin, first, sum_over_lanes(seen) - (token - begin)};
}

// A warp takes 32 tokens, and works out only the first one's segment and those that start there.
void find_segments(Queue& queue, const int32_t* limits, int tokens, Segment* segments) {
  launch_warps(queue, divide_up(tokens, kWarpSize), [=] __device__(int64_t chunk) {
    const int first = static_cast<int>(chunk) * kWarpSize;
    const int token = first + lane_index();
    Segment own;
    for (unsigned starts = __ballot_sync(
             kAllLanes, token == first || (token < tokens && limits[token - 1] == token));
         starts != 0; starts &= starts - 1) {
      const int start = first + __ffs(static_cast<int>(starts)) - 1;
      const Segment found = segment_of(limits, start);
      own = token >= start ? found : own;
    }
    if (token < tokens) {
      segments[token] = own;
    }
  });
}

// Where a kernel has the tensors that follow query, key, value and limits.
struct AttentionOperands {
  const TensorView* normalizers;
  const TensorView* deltas = nullptr;
  const TensorView* gradient = nullptr;
  const TensorView* output = nullptr;
};

// Gathers rows into launches, as many as the scratch memory serves at once.
class AttentionLauncher {
 public:
  AttentionLauncher(Queue& queue, const KernelCall& call, AttentionPass pass)
      : queue_(queue), call_(call), pass_(pass), rule_(call) {
    if (pass == AttentionPass::kKeyGradient && call.integer("grains") > 1) {
      rule_.grains = static_cast<int>(call.integer("grains"));
      rule_.result_type = ElementType::kFloat32;
    }
  }

  void run(const AttentionOperands& operands) {
    const int64_t bound = call_.inputs[3].shape[1];
    if (rule_.head_size > kMaxHeadSize ||
        kMostAttentionRows * bound * sizeof(Segment) > kPassingScratchBytes) {
      queue_.fail("attention takes heads of up to 256 features, and rows of up to 699,050 tokens");
      return;
    }
    size_t filled = 0;
    for (int64_t index = 0; index < call_.inputs[0].rows(); ++index) {
      if (call_.outputs[0].live_tokens(index) == 0) {
        continue;
      }
      // Fewer than kMostAttentionRows are waiting, so this table is free.
      Segment* segments = queue_.passing<Segment>() + filled++ % kMostAttentionRows * bound;
      const AttentionRow row = row_at(operands, index, segments);
      find_segments(queue_, row.limits, row.tokens, segments);
      rule_.grains > 1 ? add_in_grains(row) : add(row);
    }
    flush();
  }

 private:
  // Each grain's float32 results wait in the scratch memory for the tree.
  struct PendingSum {
    TensorView parts;
    TensorView result;
  };

  AttentionRow row_at(const AttentionOperands& operands, int64_t index,
                      const Segment* segments) const {
    const int64_t first_owned = offset_in_row(call_, call_.outputs[0], index);
    const int64_t owned = call_.outputs[0].live_tokens(index);
    const auto start = [&](const TensorView* view) -> std::byte* {
      if (view == nullptr) {
        return nullptr;
      }
      const bool is_result = view == &call_.outputs[0] || view == &call_.outputs[1];
      const bool counts_from_owned =
          pass_ == AttentionPass::kForward || (pass_ == AttentionPass::kKeyGradient && is_result);
      return view->element(
          view->offset_of(index, counts_from_owned ? 0 : -view->first_token.value_or(0)));
    };
    return {.query = start(&call_.inputs[0]),
            .key = start(&call_.inputs[1]),
            .value = start(&call_.inputs[2]),
            .output = start(operands.output),
            .gradient = start(operands.gradient),
            .limits = call_.inputs[3].at<int32_t>(index),
            .segments = segments,
            .normalizers = reinterpret_cast<float*>(start(operands.normalizers)),
            .deltas = reinterpret_cast<float*>(start(operands.deltas)),
            .results = {start(&call_.outputs[0]), start(&call_.outputs[1])},
            // No query sees a later key.
            .tokens =
                static_cast<int>(pass_ == AttentionPass::kKeyGradient ? tokens_in_row(call_, index)
                                                                      : first_owned + owned),
            .first_owned = static_cast<int>(first_owned),
            .owned = static_cast<int>(owned),
            .grain_stride = 0,
            .first_noise = static_cast<int>(call_.inputs[3].offset_of(index))};
  }

  void add(const AttentionRow& row) {
    rows_.push_back(row);
    if (rows_.size() == kMostAttentionRows) {
      flush();
    }
  }

  void add_in_grains(const AttentionRow& whole) {
    const int64_t width = call_.outputs[0].width();
    const ElementType type = call_.outputs[0].type;
    const int64_t token_bytes = 2 * rule_.grains * width * element_bytes(ElementType::kFloat32);
    const auto most = static_cast<int>(std::max<int64_t>(
        kProductScratchBytes / token_bytes / kOwnedKeysMultiple * kOwnedKeysMultiple, 1));
    const int end = whole.first_owned + whole.owned;
    for (AttentionRow part = whole; part.first_owned < end; part.first_owned += most) {
      part.owned = std::min(most, end - part.first_owned);
      part.grain_stride = static_cast<int>(round_up(part.owned, kOwnedKeysMultiple));
      if (scratch_used_ + part.grain_stride * token_bytes > kProductScratchBytes) {
        flush();
      }
      if (part.grain_stride * token_bytes > kProductScratchBytes) {
        queue_.fail("attention has more heads in grains than its scratch memory holds");
        return;
      }
      for (const int side : {0, 1}) {
        part.results[side] = queue_.scratch + scratch_used_;
        sums_.push_back(
            {{part.results[side], ElementType::kFloat32, {rule_.grains, part.grain_stride * width}},
             {whole.results[side] +
                  (part.first_owned - whole.first_owned) * width * element_bytes(type),
              type,
              {part.owned * width}}});
        scratch_used_ += sums_.back().parts.bytes();
      }
      add(part);
    }
  }

  void flush() {
    // Hopper's backward kernels map their tensors from the start of the row.
    const bool has_whole_rows = pass_ == AttentionPass::kForward || !call_.outputs[0].first_token;
    if (queue_.uses_hopper && has_whole_rows && !rows_.empty() && hopper::takes(rule_, rows_)) {
      hopper::attend(queue_, pass_, rule_, rows_);
      rows_.clear();
    }
    for (const AttentionRow& row : rows_) {
      (pass_ == AttentionPass::kForward ? attend_with_reference
       : pass_ == AttentionPass::kQueryGradient
           ? find_query_gradients_with_reference
           : find_key_gradients_with_reference)(queue_, rule_, row);
    }
    for (const PendingSum& sum : sums_) {
      sum_parts(queue_, sum.parts, sum.result);
    }
    rows_.clear();
    sums_.clear();
    scratch_used_ = 0;
  }

  Queue& queue_;
  const KernelCall& call_;
  const AttentionPass pass_;
  AttentionRule rule_;
  std::vector<AttentionRow> rows_;
  std::vector<PendingSum> sums_;
  int64_t scratch_used_ = 0;
};

void attention(Queue& queue, const KernelCall& call) {
  AttentionLauncher(queue, call, AttentionPass::kForward).run({&call.outputs[1]});
}

void attention_query_grad(Queue& queue, const KernelCall& call) {
  AttentionLauncher(queue, call, AttentionPass::kQueryGradient)
      .run({&call.inputs[5], &call.outputs[1], &call.inputs[6], &call.inputs[4]});
}

void attention_key_value_grad(Queue& queue, const KernelCall& call) {
  AttentionLauncher(queue, call, AttentionPass::kKeyGradient)
      .run({&call.inputs[4], &call.inputs[5], &call.inputs[6]});
}

}  // namespace

KernelTable attention_kernels() {
  return {{"attention", attention},
          {"attention_query_grad", attention_query_grad},
          {"attention_key_value_grad", attention_key_value_grad}};
}

}  // namespace lockstep::cuda

// Decoding: attention over a cache, and the draw of a token.
#include <numeric>

#include "runtime/cpu/kernels/attention_tile.h"
#include "runtime/cpu/kernels/kernels.h"
#include "runtime/device/head_operands.h"
#include "runtime/device/token_draw.h"

namespace lockstep::cpu {
namespace {

using Span = AttentionTile::Span;

const CachePlace* places_of(const KernelCall& call, int64_t row) {
  return reinterpret_cast<const CachePlace*>(call.inputs[3].at<int32_t>(row));
}

// The lanes are queries of consecutive tokens of one sequence, each with all the heads that share a
// key head. So a single token's heads still read their keys only once.
class CachedTile : AttentionTile {
 public:
  // A query is numbered by its token, and then by its head within the group.
  CachedTile(const Primitives& primitives, Scratch& scratch, const KernelCall& call, int64_t row,
             Span queries)
      : AttentionTile(primitives, scratch, call, queries.count, kLaneUnit),
        call_(call),
        row_(row),
        queries_(queries),
        group_size_(call.inputs[0].width() / call.inputs[1].width()) {}

  void attend(int64_t key_head) const {
    const auto head_in = [&](const TensorView& tensor, int64_t lane) {
      const int64_t query = queries_.first + lane;
      return token_rows(tensor, row_)
          .from(query / group_size_, (key_head * group_size_ + query % group_size_) * head_size_);
    };
    load_lanes(gathered(count_, [&](int64_t lane) { return head_in(call_.inputs[0], lane); }),
               slot(0));
    const int64_t first_token = queries_.first / group_size_;
    const auto [segment, place] = places_of(call_, row_)[first_token];
    const Span positions = {segment.position_of(place),
                            (queries_.end() - 1) / group_size_ - first_token + 1};
    const Operand keys = weight_rows(call_.outputs[1]).from(0, key_head * head_size_);
    const auto first_lane_at = [&](int64_t position) {
      return (first_token + position - positions.first) * group_size_ - queries_.first;
    };
    attend_to({keys, keys.from(0, call_.inputs[1].width()), segment}, positions, first_lane_at,
              [](Span /*keys*/, float* /*scores*/) {});
    store_lanes(slot(2), [&](int64_t lane) { return head_in(call_.outputs[0], lane); });
  }

 private:
  // The widest vector.
  static constexpr int64_t kLaneUnit = 16;

  const KernelCall& call_;
  const int64_t row_;
  const Span queries_;
  const int64_t group_size_;
};

void fill_cache(const KernelCall& call, int64_t row) {
  const int64_t width = call.inputs[1].width();
  for (int64_t token = 0; token < call.inputs[0].live_tokens(row); ++token) {
    for (const int side : {0, 1}) {
      const TensorView& source = call.inputs[1 + side];
      std::memcpy(
          weight_rows(call.outputs[1]).from(places_of(call, row)[token].place, side * width).data,
          token_rows(source, row).from(token, 0).data, width * element_bytes(source.type));
    }
  }
}

std::vector<Span> cut_into_tiles(const KernelCall& call, int64_t row) {
  const CachePlace* places = places_of(call, row);
  const int64_t group_size = call.inputs[0].width() / call.inputs[1].width();
  std::vector<Span> tiles;
  for (int64_t query = 0; query < call.inputs[0].live_tokens(row) * group_size; ++query) {
    const CachePlace* own = places + query / group_size;
    if (tiles.empty() || tiles.back().count == AttentionTile::kTile ||
        (query % group_size == 0 &&
         (own->segment.begin != own[-1].segment.begin || own->place != own[-1].place + 1))) {
      tiles.push_back({query, 0});
    }
    ++tiles.back().count;
  }
  return tiles;
}

void cached_attention(Workers& workers, const KernelCall& call) {
  const int64_t key_heads = call.inputs[1].width() / call.integer("head_size");
  for (int64_t row = 0; row < call.inputs[0].rows(); ++row) {
    fill_cache(call, row);
    const std::vector<Span> tiles = cut_into_tiles(call, row);
    workers.for_each_task(std::ssize(tiles) * key_heads, [&](int64_t task, Scratch& scratch) {
      CachedTile(workers.primitives(), scratch, call, row, tiles[task / key_heads])
          .attend(task % key_heads);
    });
  }
}

void find_weights(const Primitives& primitives, const LogitRule& rule, const float* products,
                  std::span<float> weights) {
  std::copy_n(products, weights.size(), weights.data());
  if (rule.cap > 0) {
    primitives.squash(weights.data(), std::ssize(weights), 1 / rule.cap, 0, nullptr);
  }
  float largest = 0;
  primitives.reduce_groups(rowwise::Op::kMax, weights.data(), 1, std::ssize(weights), &largest);
  primitives.scaled_exponentials(weights.data(), std::ssize(weights), rule.scale(),
                                 largest * rule.scale(), 1);
}

void sample(Workers& workers, const KernelCall& call) {
  const TokenDraw draw(call);
  const LogitRule rule(call);
  const TensorView& logits = call.inputs[0];
  for (int64_t row = 0; row < logits.rows(); ++row) {
    workers.for_each_task(logits.live_tokens(row), [&](int64_t token, Scratch& /*scratch*/) {
      float* weights = call.outputs[2].at(row, token);
      find_weights(workers.primitives(), rule, logits.at(row, token),
                   std::span(weights, draw.vocabulary));
      const auto sum = [&](int64_t first, int64_t end, auto term) {
        return std::transform_reduce(weights + first, weights + end, int64_t{0}, std::plus<>(),
                                     term);
      };
      const int32_t id = draw(sum, call.inputs[1].at<int32_t>(row, token));
      *call.outputs[0].at<int32_t>(row, token) = id;
      *call.outputs[1].at(row, token) = static_cast<float>(id);
    });
  }
}

}  // namespace

KernelTable sampling_kernels() {
  return {{"cached_attention", cached_attention}, {"sample", sample}};
}

}  // namespace lockstep::cpu

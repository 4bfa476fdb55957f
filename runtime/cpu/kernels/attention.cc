// Tiled attention, which never stores more than one tile of scores.
//
// A task owns one tile of tokens, of queries or of keys. So every sum runs down a lane in ascending
// position, and no two tasks write one element. The forward pass anchors the keys' tiles at
// position 0, and the backward pass in the row. On bfloat16 units, probabilities and score
// gradients are rounded before they enter a product.
#include <algorithm>
#include <array>
#include <ranges>
#include <vector>

#include "common/check.h"
#include "runtime/cpu/kernels/attention_tile.h"
#include "runtime/cpu/kernels/kernels.h"
#include "runtime/cpu/sum_tree.h"
#include "runtime/device/dropout.h"

namespace lockstep::cpu {
namespace {

using Span = AttentionTile::Span;

// The segment of each of a row's live keys.
std::vector<Segment> find_segments(const KernelCall& call, int64_t row) {
  const int32_t* limits = call.inputs[3].at<int32_t>(row);
  std::vector<Segment> segments(tokens_in_row(call, row));
  Segment segment;
  for (int32_t token = 1; token < std::ssize(segments); ++token) {
    if (limits[token - 1] == token) {
      const auto is_seen = [&](int32_t limit) { return limit > token; };
      const int32_t* prompt = std::find_if(limits + segment.prompt_begin, limits + token, is_seen);
      segment = {token, static_cast<int32_t>(prompt - limits),
                 static_cast<int32_t>(std::find_if_not(prompt, limits + token, is_seen) - prompt)};
    }
    segments[token] = segment;
  }
  return segments;
}

// One task. All three kernels take query, key, value and key limits as their first operands. Tokens
// are counted in the row, whichever part of it a tensor has.
class TileTask : AttentionTile {
 public:
  TileTask(const Primitives& primitives, Scratch& scratch, const KernelCall& call, int64_t row,
           std::span<const Segment> segments, Span owned)
      : AttentionTile(primitives, scratch, call, owned.count, primitives.tile_columns),
        call_(call),
        query_(call.inputs[0]),
        key_(call.inputs[1]),
        value_(call.inputs[2]),
        limits_(call.inputs[3].at<int32_t>(row)),
        dropout_(DropoutRule(call).from(call.inputs[3].offset_of(row))),
        row_(row),
        tokens_(std::ssize(segments)),
        group_size_(query_.width() / key_.width()),
        segments_(segments),
        owned_(owned) {}

  // The queries are all of one segment.
  void attend(int64_t head) {
    const auto first_token = static_cast<int>(owned_.first);
    const Segment& segment = segments_[first_token];
    const Span positions = {segment.position_of(first_token), owned_.count};
    load_owned(query_, head, slot(0));
    const auto drop_probabilities = [&](Span keys, float* scores) {
      const int64_t shared = std::clamp<int64_t>(segment.prompt_size - keys.first, 0, keys.count);
      for (const Span part :
           {Span{keys.first, shared}, Span{keys.first + shared, keys.count - shared}}) {
        drop(head, {segment.token_at(static_cast<int>(part.first)), part.count}, owned_,
             scores + (part.first - keys.first) * kTile, kTile, 1);
      }
    };
    const RunningSoftmax softmax = attend_to(
        {head_at(key_, head / group_size_, 0), head_at(value_, head / group_size_, 0), segment},
        positions, [&](int64_t position) { return position - positions.first; },
        drop_probabilities);
    for (int64_t lane = 0; lane < owned_.count; ++lane) {
      scalars_of(call_.outputs[1], owned_.first + lane)[head] =
          softmax.maximum[lane] + static_cast<float>(std::log(double{softmax.total[lane]}));
    }
    store_owned(slot(2), call_.outputs[0], head);
  }

  void find_query_gradient(int64_t head) {
    const float* queries = load_owned(query_, head, slot(0));
    const float* output_gradients = load_owned(call_.inputs[6], head, slot(1));
    const std::array<float, kTile> deltas = find_deltas(head);
    const std::array<float, kTile> normalizers = per_query(call_.inputs[5], head, owned_);
    float* scores = slot(3);
    float* gradients = slot(4);
    float* result = zeroed(slot(5));
    for (int64_t first = 0; first <= owned_.first; first += kTile) {
      const Span keys = {first, std::min(kTile, tokens_ - first)};
      if (last_limit(keys) <= owned_.first || are_too_far_apart(keys, owned_)) {
        continue;
      }
      dot(head_at(key_, head / group_size_, first), keys.count, queries, scores);
      cap(scores, keys.count, slopes());
      mask(keys, owned_, scores, kTile, 1);
      dot(head_at(value_, head / group_size_, first), keys.count, output_gradients, gradients);
      drop(head, keys, owned_, gradients, kTile, 1);
      primitives_.score_gradients_by_lane(score_tile(scores, keys), normalizers.data(),
                                          deltas.data(), gradients);
      pass_through_cap(gradients, keys.count);
      add_weighted(head_at(key_, head / group_size_, first), keys.count, gradients, result);
    }
    store_owned(result, call_.outputs[0], head);
    for (int64_t lane = 0; lane < owned_.count; ++lane) {
      scalars_of(call_.outputs[1], owned_.first + lane)[head] = deltas[lane];
    }
  }

  // The group's query heads are cut into grains, as ranks that share this head would cut them.
  void find_key_value_gradients(int64_t key_head) {
    const float* keys = load_owned(key_, key_head, slot(0));
    const float* values = load_owned(value_, key_head, slot(1));
    const int64_t grains = call_.integer("grains");
    const int64_t heads_per_grain = group_size_ / grains;
    // A level holds the gradient of the keys, then that of the values.
    const int64_t floats = 2 * head_size_ * kTile;
    for (int64_t grain = 0; grain < grains; ++grain) {
      const TreeStep step = tree_step(grain, grains);
      std::fill_n(scratch_.levels[step.level], floats, 0.0F);
      for (int64_t head = 0; head < heads_per_grain; ++head) {
        add_query_head(key_head * group_size_ + grain * heads_per_grain + head, keys, values,
                       scratch_.levels[step.level]);
      }
      for (int level = step.level; level > step.level - step.merges; --level) {
        float* below = scratch_.levels[level - 1];
        std::transform(below, below + floats, scratch_.levels[level], below, std::plus<>());
      }
    }
    store_owned(scratch_.levels[0], call_.outputs[0], key_head);
    store_owned(scratch_.levels[0] + floats / 2, call_.outputs[1], key_head);
  }

 private:
  // Each query's output · its gradient.
  std::array<float, kTile> find_deltas(int64_t head) const {
    for (const int index : {0, 1}) {
      const Matrix heads =
          as_floats(primitives_, head_at(call_.inputs[4 + 2 * index], head, owned_.first),
                    owned_.count, head_size_, scratch_.staged);
      primitives_.transpose(heads, owned_.count, head_size_, {slot(2 + index), kTile});
    }
    std::array<float, kTile> deltas{};
    for (int64_t feature = 0; feature < head_size_; ++feature) {
      for (int64_t lane = 0; lane < owned_.count; ++lane) {
        deltas[lane] += slot(2)[feature * kTile + lane] * slot(3)[feature * kTile + lane];
      }
    }
    return deltas;
  }

  void add_query_head(int64_t head, const float* keys, const float* values, float* sums) {
    const TensorView& output_gradient = call_.inputs[6];
    float* scores = slot(2);
    float* gradients = slot(3);
    const int64_t end = last_limit(owned_);
    for (int64_t first = owned_.first; first < end; first += kTile) {
      const Span queries = {first, std::min(kTile, end - first)};
      if (are_too_far_apart(owned_, queries)) {
        continue;
      }
      dot(head_at(query_, head, first), queries.count, keys, scores);
      cap(scores, queries.count, slopes());
      mask(owned_, queries, scores, 1, kTile);
      dot(head_at(output_gradient, head, first), queries.count, values, gradients);
      drop(head, owned_, queries, gradients, 1, kTile);
      primitives_.score_gradients_by_row(
          score_tile(scores, queries), per_query(call_.inputs[4], head, queries).data(),
          per_query(call_.inputs[5], head, queries).data(), gradients);
      pass_through_cap(gradients, queries.count);
      add_weighted(head_at(query_, head, first), queries.count, gradients, sums);
      drop(head, owned_, queries, scores, 1, kTile);
      add_weighted(head_at(output_gradient, head, first), queries.count, scores,
                   sums + head_size_ * kTile);
    }
  }

  float* slopes() const { return slot(6); }

  void pass_through_cap(float* gradients, int64_t rows) const {
    for (int64_t at = 0; rule_.cap > 0 && at < rows * kTile; at += kTile) {
      primitives_.multiply_by(gradients + at, slopes() + at, lanes_);
    }
  }

  // The first query that sees none of `keys`.
  int64_t last_limit(Span keys) const {
    return *std::max_element(limits_ + keys.first, limits_ + keys.end());
  }

  int position_of(int64_t token) const {
    return segments_[token].position_of(static_cast<int>(token));
  }

  // If so, the window hides all of `keys` from all of `queries`.
  bool are_too_far_apart(Span keys, Span queries) const {
    if (rule_.window >= tokens_) {
      return false;
    }
    const auto positions = [&](Span tokens) {
      return std::views::iota(tokens.first, tokens.end()) |
             std::views::transform([&](int64_t token) { return position_of(token); });
    };
    return std::ranges::min(positions(queries)) - std::ranges::max(positions(keys)) >= rule_.window;
  }

  // A key is seen by the queries from its own position up to its limit. Inlined, as the loops
  // vectorize only with known strides.
  [[gnu::always_inline]] void mask(Span keys, Span queries, float* scores, int64_t key_stride,
                                   int64_t query_stride) const {
    for (int64_t key = keys.first; key < keys.end(); ++key) {
      float* of_key = scores + (key - keys.first) * key_stride;
      for (int64_t query = 0; query < std::min(key - queries.first, queries.count); ++query) {
        of_key[query * query_stride] = kMasked;
      }
      for (int64_t query = std::max<int64_t>(limits_[key] - queries.first, 0);
           query < queries.count; ++query) {
        of_key[query * query_stride] = kMasked;
      }
    }
    for (int64_t key = 0; rule_.window < tokens_ && key < keys.count; ++key) {
      for (int64_t query = 0; query < queries.count; ++query) {
        if (position_of(queries.first + query) - position_of(keys.first + key) >= rule_.window) {
          scores[key * key_stride + query * query_stride] = kMasked;
        }
      }
    }
  }

  void drop(int64_t head, Span keys, Span queries, float* tile, int64_t key_stride,
            int64_t query_stride) const {
    const int64_t global_head = call_.shard_index * (query_.width() / head_size_) + head;
    for (int64_t query = 0; dropout_.is_on() && query < queries.count; ++query) {
      const uint32_t seed = dropout_.seed(queries.first + query, global_head);
      for (int64_t key = 0; key < keys.count; ++key) {
        tile[key * key_stride + query * query_stride] *= dropout_.factor(seed, keys.first + key);
      }
    }
  }

  Operand head_at(const TensorView& tensor, int64_t head, int64_t token) const {
    return token_rows(tensor, row_)
        .from(token - offset_in_row(call_, tensor, row_), head * head_size_);
  }

  float* scalars_of(const TensorView& tensor, int64_t token) const {
    return tensor.at(row_, token - offset_in_row(call_, tensor, row_));
  }

  std::array<float, kTile> per_query(const TensorView& tensor, int64_t head, Span queries) const {
    std::array<float, kTile> values{};
    const float* first = scalars_of(tensor, queries.first) + head;
    const int64_t heads = tensor.width();
    for (int64_t query = 0; query < queries.count; ++query) {
      values[query] = first[query * heads];
    }
    return values;
  }

  const float* load_owned(const TensorView& tensor, int64_t head, float* tile) const {
    return load_lanes(head_at(tensor, head, owned_.first), tile);
  }

  void store_owned(const float* tile, const TensorView& tensor, int64_t head) const {
    store_lanes(tile, [&](int64_t lane) { return head_at(tensor, head, owned_.first + lane); });
  }

  const KernelCall& call_;
  const TensorView& query_;
  const TensorView& key_;
  const TensorView& value_;
  const int32_t* limits_;
  const DropoutRule dropout_;
  const int64_t row_;
  const int64_t tokens_;
  const int64_t group_size_;
  const std::span<const Segment> segments_;
  const Span owned_;
};

enum class Owned { kQueriesOfASegment, kQueries, kKeys };

// The longest tasks come first: those of late queries, and of early keys.
std::vector<Span> cut_into_tiles(Owned owned, std::span<const Segment> segments, Span tokens) {
  std::vector<Span> tiles;
  for (int64_t token = tokens.first; token < tokens.end(); ++token) {
    if (tiles.empty() || tiles.back().count == AttentionTile::kTile ||
        (owned == Owned::kQueriesOfASegment &&
         segments[token].begin != segments[token - 1].begin)) {
      tiles.push_back({token, 0});
    }
    ++tiles.back().count;
  }
  if (owned != Owned::kKeys) {
    std::ranges::reverse(tiles);
  }
  return tiles;
}

// Runs `kMethod` for every tile of every head of the first output.
template <void (TileTask::*kMethod)(int64_t), Owned kOwned>
void for_each_tile(Workers& workers, const KernelCall& call) {
  const TensorView& result = call.outputs[0];
  LOCKSTEP_CHECK(call.integer("head_size") <= kMaxHeadSize);
  const int64_t heads = result.width() / call.integer("head_size");
  for (int64_t row = 0; row < result.rows(); ++row) {
    const Span owned = {offset_in_row(call, result, row), result.live_tokens(row)};
    LOCKSTEP_CHECK(owned.count == 0 ||
                   (owned.first >= 0 && (owned.first % AttentionTile::kTile == 0 ||
                                         kOwned == Owned::kQueriesOfASegment)));
    const std::vector<Segment> segments = find_segments(call, row);
    const std::vector<Span> tiles = cut_into_tiles(kOwned, segments, owned);
    workers.for_each_task(std::ssize(tiles) * heads, [&](int64_t index, Scratch& scratch) {
      (TileTask(workers.primitives(), scratch, call, row, segments, tiles[index / heads]).*
       kMethod)(index % heads);
    });
  }
}

}  // namespace

KernelTable attention_kernels() {
  return {{"attention", for_each_tile<&TileTask::attend, Owned::kQueriesOfASegment>},
          {"attention_query_grad", for_each_tile<&TileTask::find_query_gradient, Owned::kQueries>},
          {"attention_key_value_grad",
           for_each_tile<&TileTask::find_key_value_gradients, Owned::kKeys>}};
}

}  // namespace lockstep::cpu

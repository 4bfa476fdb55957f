// The arithmetic on one tile of attention, which training and decoding share.
//
// A tile holds its tokens transposed, one to a lane, and the other side passes by in place. A
// lane's result depends on no other lane.
#pragma once

#include <algorithm>
#include <cstring>
#include <limits>

#include "runtime/cpu/operands.h"
#include "runtime/cpu/workers.h"
#include "runtime/device/attention_operands.h"

namespace lockstep::cpu {

class AttentionTile {
 public:
  static constexpr int64_t kTile = kMaxTileColumns;
  static constexpr float kMasked = -std::numeric_limits<float>::infinity();

  // Room for [head size, kTile] or [kTile, kTile] floats.
  static constexpr int64_t kSlotFloats = kMaxHeadSize * kTile;
  static_assert(7 * kSlotFloats * sizeof(float) <= sizeof(Scratch::tiles));
  static_assert(2 * kSlotFloats * sizeof(float) <= sizeof(Scratch::levels[0]));

  struct Span {
    int64_t first;
    int64_t count;

    int64_t end() const { return first + count; }
  };

 protected:
  // One head, from the first token of its row or cache.
  struct Sequence {
    Operand keys;
    Operand values;
    Segment segment;
  };

  // `count` lanes are in use, and the work is done on a multiple of `unit`.
  AttentionTile(const Primitives& primitives, Scratch& scratch, const KernelCall& call,
                int64_t count, int64_t unit)
      : primitives_(primitives),
        scratch_(scratch),
        form_(primitives, call.inputs[0].type, call.inputs[0].type),
        head_size_(call.integer("head_size")),
        rule_(call),
        count_(count),
        lanes_(round_up(count, unit)) {}

  // Takes the queries in slot 0 to their outputs in slot 2. They have these `positions`, in rising
  // order, and first_lane_at(position) is where those from one position on start.
  template <typename FirstLane, typename Drop>
  RunningSoftmax attend_to(const Sequence& sequence, Span positions, FirstLane first_lane_at,
                           Drop drop) const {
    float* scores = slot(1);
    float* output = zeroed(slot(2));
    RunningSoftmax softmax{};
    std::ranges::fill(softmax.maximum, std::numeric_limits<float>::lowest());
    const int64_t earliest = std::max<int64_t>(positions.first - rule_.window + 1, 0);
    for (int64_t first = earliest / kTile * kTile; first < positions.end(); first += kTile) {
      const Span keys = {first, std::min(kTile, positions.end() - first)};
      dot(by_position(sequence.keys, sequence.segment, keys), keys.count, slot(0), scores);
      cap(scores, keys.count, nullptr);
      mask_by_position(keys, first_lane_at, scores);
      primitives_.softmax_step(score_tile(scores, keys), softmax);
      primitives_.scale_lanes({output, kTile}, head_size_, lanes_, softmax.correction);
      drop(keys, scores);
      add_weighted(by_position(sequence.values, sequence.segment, keys), keys.count, scores,
                   output);
    }
    float inverses[kTile];
    std::transform(softmax.total, softmax.total + count_, inverses,
                   [](float total) { return 1 / total; });
    primitives_.scale_lanes({output, kTile}, head_size_, count_, inverses);
    return softmax;
  }

  // The lanes that are not in use hold zeros. What they compute is never stored.
  const float* load_lanes(const Operand& heads, float* tile) const {
    if (count_ < kTile) {
      zeroed(tile);
    }
    primitives_.transpose(read_head(heads, count_), count_, form_.steps(head_size_), {tile, kTile});
    return tile;
  }

  template <typename PlaceOf>
  void store_lanes(const float* tile, PlaceOf place_of) const {
    primitives_.transpose({tile, kTile}, head_size_, count_, {scratch_.staged, head_size_});
    for (int64_t lane = 0; lane < count_; ++lane) {
      const Operand place = place_of(lane);
      primitives_.narrow(scratch_.staged + lane * head_size_, head_size_, place.type, place.data);
    }
  }

  // Copies `count` heads into one matrix, which is valid until the next call.
  template <typename HeadAt>
  Operand gathered(int64_t count, HeadAt head_at) const {
    const Operand copy = {reinterpret_cast<std::byte*>(slot(3)), head_at(0).type, head_size_};
    for (int64_t index = 0; index < count; ++index) {
      std::memcpy(copy.from(index, 0).data, head_at(index).data,
                  head_size_ * element_bytes(copy.type));
    }
    return copy;
  }

  float* slot(int index) const { return scratch_.tiles + index * kSlotFloats; }
  ScoreTile score_tile(float* scores, Span others) const {
    return {{scores, kTile}, others.count, lanes_, rule_.cap > 0 ? rule_.cap : rule_.scale};
  }

  // Takes the tanh of a cap, which leaves the cap itself as the tile's scale.
  void cap(float* scores, int64_t rows, float* slopes) const {
    const float factor = rule_.cap > 0 ? rule_.scale / rule_.cap : 0;
    for (int64_t at = 0; rule_.cap > 0 && at < rows * kTile; at += kTile) {
      primitives_.squash(scores + at, lanes_, factor, factor,
                         slopes != nullptr ? slopes + at : nullptr);
    }
  }

  float* zeroed(float* tile) const {
    std::fill_n(tile, head_size_ * kTile, 0.0F);
    return tile;
  }

  // result[other, lane] = others[other] · owned[lane]
  void dot(const Operand& others, int64_t count, const float* owned, float* result) const {
    multiply_tiles(read_head(others, count), count, head_size_, owned, {}, result);
  }

  // sums[lane] += the sum over others of weights[other, lane] × others[other]
  void add_weighted(const Operand& others, int64_t count, float* weights, float* sums) const {
    if (form_.is_paired()) {
      primitives_.round_and_pair_rows({weights, kTile}, count, lanes_, {scratch_.panels, kTile});
    }
    const Matrix features = form_.read(others.transposed(), head_size_, count, scratch_.staged);
    multiply_tiles(features, head_size_, count, form_.is_paired() ? scratch_.panels : weights,
                   {sums, kTile}, sums);
  }

  const Primitives& primitives_;
  Scratch& scratch_;
  const OperandForm form_;
  const int64_t head_size_;
  const ScoreRule rule_;
  const int64_t count_;
  const int64_t lanes_;

 private:
  template <typename FirstLane>
  void mask_by_position(Span keys, FirstLane first_lane_at, float* scores) const {
    const auto lane_at = [&](int64_t position) {
      return std::clamp<int64_t>(first_lane_at(position), 0, count_);
    };
    for (int64_t key = keys.first; key < keys.end(); ++key, scores += kTile) {
      std::fill(scores, scores + lane_at(key), kMasked);
      std::fill(scores + lane_at(key + rule_.window), scores + count_, kMasked);
    }
  }

  // A tile that straddles the end of a shared prompt is copied.
  Operand by_position(const Operand& tokens, const Segment& segment, Span positions) const {
    const auto at = [&](int64_t index) {
      return tokens.from(segment.token_at(static_cast<int>(positions.first + index)), 0);
    };
    const bool is_one_run =
        positions.first >= segment.prompt_size || positions.end() <= segment.prompt_size;
    return is_one_run ? at(0) : gathered(positions.count, at);
  }

  // Valid until the next call.
  Matrix read_head(const Operand& tokens, int64_t count) const {
    return form_.read(tokens, count, head_size_, scratch_.staged);
  }

  void multiply_tiles(Matrix left, int64_t rows, int64_t depth, const float* right, Rows initial,
                      float* result) const {
    form_.multiply({.rows = rows,
                    .columns = lanes_,
                    .depth = form_.steps(depth),
                    .left = left,
                    .right = right,
                    .right_depth_stride = kTile,
                    .right_panel_stride = primitives_.tile_columns,
                    .initial = initial,
                    .result = {result, kTile},
                    .is_in_cache = true});
  }
};

}  // namespace lockstep::cpu

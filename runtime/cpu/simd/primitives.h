// The inner loops of the CPU kernels, compiled once for each instruction set.
//
// Every set gives the same bits, since a vector lane only ever holds an element of its own: sums
// run down the lanes, never across them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/element_type.h"
#include "common/status.h"

namespace lockstep {
struct AdamStep;
}

namespace lockstep::cpu {

// Rows of floats that lie `stride` elements apart.
struct Rows {
  float* data = nullptr;
  int64_t stride = 0;
};

// Element (row, column) is data[row * row_stride + column * column_stride].
struct Matrix {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;
};

// Rows of a weight's gradient. A contribution must be smaller in magnitude than `limit`.
struct GradientRows {
  std::byte* data = nullptr;
  ElementType type = ElementType::kInt64;
  int64_t stride_bytes = 0;
  float limit = 0;
  double scale = 0;  // From a contribution to fixed point.
};

// Bounds on a BlockProduct, chosen so that its right operand stays in the second-level cache.
inline constexpr int64_t kMaxBlockDepth = 384;
inline constexpr int64_t kMaxBlockColumns = 192;
// A multiple of every instruction set's tile_columns.
inline constexpr int64_t kMaxTileColumns = 64;

// result = initial + left × right, one FMA at a time in ascending depth, and then + each addend.
struct BlockProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Matrix left;
  // In panels of tile_columns, each of which is readable in full.
  const float* right = nullptr;
  int64_t right_depth_stride = 0;
  int64_t right_panel_stride = 0;
  Rows initial;  // Zeros if null.
  const Rows* addends = nullptr;
  int addend_count = 0;
  Rows result;
  GradientRows sum;  // If set, the product is added here and `result` is unused.
};

// Scores with one softmax for each lane, which runs down the rows.
struct ScoreTile {
  Rows scores;
  int64_t rows = 0;
  int64_t lanes = 0;  // At most kMaxBlockColumns.
  float scale = 1;
};

struct RunningSoftmax {
  float maximum[kMaxBlockColumns];
  float total[kMaxBlockColumns];
  // What the last step multiplied the earlier total by.
  float correction[kMaxBlockColumns];
};

struct Primitives {
  const char* name;
  int64_t tile_rows;
  int64_t tile_columns;

  // These two return false if a contribution was out of range or not finite.
  bool (*multiply_block)(const BlockProduct& product);
  bool (*add_contribution)(const float* values, int64_t count, const GradientRows& sum,
                           int64_t row);

  void (*widen)(ElementType type, const std::byte* source, int64_t count, float* destination);
  void (*narrow)(const float* source, int64_t count, ElementType type, std::byte* destination);

  // `source` has `rows` × `columns` elements, and consecutive columns.
  void (*transpose)(Matrix source, int64_t rows, int64_t columns, Rows destination);
  // Copies `depth` rows with consecutive columns into panels, filled up with zeros.
  void (*pack_panels)(Matrix source, int64_t depth, int64_t columns, float* panels);

  // Takes a tile into the running softmax and leaves exp(score - maximum) in it.
  void (*softmax_step)(const ScoreTile& tile, RunningSoftmax& softmax);
  void (*scale_lanes)(Rows values, int64_t rows, int64_t lanes, const float* factors);
  // Turns scores into probabilities, and the probabilities' gradients into the scores'. The
  // normalizer and delta of element (row, lane) are at index `lane`, or else at index `row`.
  void (*score_gradients_by_lane)(const ScoreTile& tile, const float* normalizers,
                                  const float* deltas, float* gradients);
  void (*score_gradients_by_row)(const ScoreTile& tile, const float* normalizers,
                                 const float* deltas, float* gradients);
  // value = factor × exp(value - shift)
  void (*scaled_exponentials)(float* values, int64_t count, float shift, float factor);

  // A null `up` stands for ones, which gives plain SiLU. `up_gradient` is then unused.
  void (*swiglu)(const float* gate, const float* up, int64_t count, float* result);
  void (*swiglu_gradients)(const float* gate, const float* up, const float* gradient, int64_t count,
                           float* gate_gradient, float* up_gradient);

  void (*from_fixed_point)(const int64_t* gradients, int64_t count, float* values);
  void (*adamw)(const AdamStep& step, const float* gradients, int64_t count, float* weights,
                float* first_moments, float* second_moments);
};

const Primitives& portable_primitives();
const Primitives& avx2_primitives();
const Primitives& avx512_primitives();

// Those that this processor can run, best first.
std::vector<const Primitives*> supported_primitives();

// By name, or the best for "auto".
absl::StatusOr<const Primitives*> select_primitives(const std::string& name);

}  // namespace lockstep::cpu

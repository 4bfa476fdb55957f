// What the reference product and Hopper's both do before and after their chains.
#pragma once

#include <cfloat>

#include "runtime/cuda/kernels/product.h"
#include "runtime/cuda/kernels/warp_sums.cuh"

namespace lockstep::cuda {

struct TilePlace {
  int down;
  int across;
};

// Tiles are taken in bands of `band` rows of them, so that running blocks share both operands.
__device__ __forceinline__ TilePlace tile_in_bands(int index, TilePlace counts, int band) {
  const int first = index / (band * counts.across) * band;
  const int height = smaller(counts.down - first, band);
  const int place = index % (band * counts.across);
  return {first + place % height, place / height};
}

// Where a warp's sums start in a result of `rows` × `columns`.
struct Corner {
  int row;
  int column;
  int rows;
  int columns;
};

template <typename Sums>
__device__ __forceinline__ void add_level(Sums& sums, const EarlierSums& earlier, int below_top,
                                          Corner corner) {
  const int column = corner.column + Place::first_column();
  const float* level = earlier.top - below_top * earlier.level_size + column;
#pragma unroll
  for (int line = 0; line < 2 * Sums::kDown; ++line) {
    const int row = corner.row + Place{line / 2, 0, line % 2 * 2}.row();
    const int end = row < corner.rows ? corner.columns - column : 0;
    const float* own = level + int64_t{row} * corner.columns;
#pragma unroll
    for (int index = 0; index < 2 * Sums::kAcross; ++index) {
      const Place place = {line / 2, index / 2, line % 2 * 2 + index % 2};
      if (place.columns_on() < end) {
        sums[place] += own[place.columns_on()];
      }
    }
  }
}

template <typename Sums>
__device__ __forceinline__ void continue_earlier(Sums& sums, const EarlierSums& earlier,
                                                 Corner corner) {
  if (earlier.is_continued) {
    add_level(sums, earlier, 0, corner);
  }
}

template <typename Sums>
__device__ __forceinline__ void merge_earlier(Sums& sums, const EarlierSums& earlier,
                                              Corner corner) {
#pragma unroll 1
  for (int level = 1; level <= earlier.merges; ++level) {
    add_level(sums, earlier, level, corner);
  }
}

// One lane's 16 of a token's 64 logits in one span. The four lanes of a token call these together.
class LogitSpan {
 public:
  static constexpr int kOwn = kSpanEntries / 4;

  // Calls visit(its distance from the lane's first column, the value).
  template <typename Visit>
  __device__ __forceinline__ void for_each(Visit visit) {
#pragma unroll
    for (int index = 0; index < kOwn; ++index) {
      visit(index / 2 * 8 + index % 2, values[index]);
    }
  }

  __device__ __forceinline__ void find_statistics(const LogitWork& work, Corner at) {
    const float factor = squash(work);
    const int label = label_of(work, at);
    const int end = at.columns - at.column - Place::first_column();
    float maximum = -FLT_MAX;
    float of_label = 0;
    bool has_label = false;
    for_each([&](int column, float& logit) {
      logit = column < end ? logit * factor : -INFINITY;
      maximum = fmaxf(maximum, logit);
      of_label = column == label ? logit : of_label;
      has_label |= column == label;
    });
    maximum = maximum_over_lanes<4>(maximum);
    float total = 0;
    for_each([&](int, float& logit) { total += power_of_two((logit - maximum) * kLog2E); });
    total = sum_over_lanes<4>(total);
    if (at.row < at.rows && at.column < at.columns && lane_index() % 4 == 0) {
      work.spans[int64_t{at.column / kSpanEntries} * at.rows + at.row] = {maximum, total};
    }
    if (at.row < at.rows && has_label && label < end) {
      work.statistics[at.row * work.statistics_stride].label_logit = of_label;
    }
  }

  // The gradient of log p(label) by a logit is [the logit is the label's] - its probability.
  __device__ __forceinline__ void find_gradients(const LogitWork& work, Corner at) {
    const float factor = squash(work);
    const int label = label_of(work, at);
    const int token = smaller(at.row, at.rows - 1);
    const float normalizer = work.normalizers[token];
    const float gradient = work.gradients[token] * work.inverse_temperature;
    const float bend = work.cap > 0 ? -1 : 0;
    for_each([&](int column, float& value) {
      const float probability = power_of_two(fmaf(value, factor, -normalizer) * kLog2E);
      const float slope = fmaf(bend * value, value, 1);
      value = ((column == label ? 1.0F : 0.0F) - probability) * gradient * slope;
    });
  }

  float values[kOwn];

 private:
  // Applies the cap's tanh, and returns what then makes a value a logit.
  __device__ __forceinline__ float squash(const LogitWork& work) {
    if (work.cap == 0) {
      return work.inverse_temperature;
    }
    const float inverse_cap = 1 / work.cap;
    for_each([&](int, float& value) { value = hyperbolic_tangent(value * inverse_cap); });
    return work.cap * work.inverse_temperature;
  }

  // Counted from the lane's first column.
  __device__ __forceinline__ static int label_of(const LogitWork& work, Corner at) {
    return work.labels[smaller(at.row, at.rows - 1)] - work.first_id - at.column -
           Place::first_column();
  }
};

template <LogitWork::Kind kKind, typename Sums>
__device__ __forceinline__ void work_on_logits(Sums& sums, const LogitWork& work, Corner corner) {
  constexpr int kSpans = Sums::kAcross * 8 / kSpanEntries;
#pragma unroll
  for (int index = 0; index < Sums::kDown * 2 * kSpans; ++index) {
    const Place first = {index / kSpans / 2, index % kSpans * 8, index / kSpans % 2 * 2};
    const auto sum_at = [&](int column) -> float& {
      return sums[{first.down, first.across + column / 8, first.slot + column % 2}];
    };
    const Corner at = {corner.row + first.row(), corner.column + first.across * 8, corner.rows,
                       corner.columns};
    LogitSpan span;
    span.for_each([&](int column, float& value) { value = sum_at(column); });
    if constexpr (kKind == LogitWork::kStatistics) {
      span.find_statistics(work, at);
    } else {
      span.find_gradients(work, at);
      span.for_each([&](int column, float& value) { sum_at(column) = value; });
    }
  }
}

// What a product's kernel is compiled for. The first three have no depth-major operand. kContinued
// is an input gradient with earlier sums.
enum class Form {
  kForward,
  kStatistics,
  kLogitGradients,
  kInputGradient,
  kContinued,
  kWeightGradient
};

constexpr bool has_depth_major_left(Form form) { return form == Form::kWeightGradient; }
constexpr bool has_depth_major_right(Form form) { return form >= Form::kInputGradient; }

// Calls visit(the product's form, as a type).
template <typename Visit>
void with_form(const Product& product, Visit visit) {
  if (product.left_is_depth_major) {
    visit(std::integral_constant<Form, Form::kWeightGradient>());
  } else if (product.earlier.top != nullptr) {
    visit(std::integral_constant<Form, Form::kContinued>());
  } else if (product.right_is_depth_major) {
    visit(std::integral_constant<Form, Form::kInputGradient>());
  } else if (product.logits.kind == LogitWork::kStatistics) {
    visit(std::integral_constant<Form, Form::kStatistics>());
  } else if (product.logits.kind == LogitWork::kGradients) {
    visit(std::integral_constant<Form, Form::kLogitGradients>());
  } else {
    visit(std::integral_constant<Form, Form::kForward>());
  }
}

// Turns the finished sums into what the product stores or adds.
template <Form kForm, typename Sums>
__device__ __forceinline__ void finish_sums(Sums& sums, const EarlierSums& earlier,
                                            const LogitWork& logits, Corner corner) {
  if constexpr (kForm == Form::kContinued) {
    merge_earlier(sums, earlier, corner);
  } else if constexpr (kForm == Form::kStatistics) {
    work_on_logits<LogitWork::kStatistics>(sums, logits, corner);
  } else if constexpr (kForm == Form::kLogitGradients) {
    work_on_logits<LogitWork::kGradients>(sums, logits, corner);
  }
}

}  // namespace lockstep::cuda

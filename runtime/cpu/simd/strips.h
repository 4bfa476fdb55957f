// The steps of a rowwise expression that do arithmetic, as scalar loops for the compiler to
// vectorize. A vector tail therefore runs the same operations as the loop's body.
#pragma once

#include "runtime/cpu/simd/primitives.h"
#include "runtime/rowwise/scalar_functions.h"

namespace lockstep::cpu::simd {

template <typename Target, float (*kFunction)(float)>
void map_unary(const StripOperands& strip, float* __restrict result) {
  const float* __restrict input = strip.values[0];
  const int64_t count = strip.count;
  for (int64_t i = 0; i < count; ++i) {
    result[i] = kFunction(input[i]);
  }
}

template <typename Target, float (*kFunction)(float, float)>
void map_binary(const StripOperands& strip, float* __restrict result) {
  const float* __restrict left = strip.values[0];
  const float* __restrict right = strip.values[1];
  const int64_t count = strip.count;
  if (strip.repeated == 0) {
    for (int64_t i = 0; i < count; ++i) {
      result[i] = kFunction(left[0], right[i]);
    }
  } else if (strip.repeated == 1) {
    for (int64_t i = 0; i < count; ++i) {
      result[i] = kFunction(left[i], right[0]);
    }
  } else {
    for (int64_t i = 0; i < count; ++i) {
      result[i] = kFunction(left[i], right[i]);
    }
  }
}

template <typename Target>
void map_select(const StripOperands& strip, float* __restrict result) {
  const float* __restrict condition = strip.values[0];
  const float* __restrict if_so = strip.values[1];
  const float* __restrict if_not = strip.values[2];
  const int64_t count = strip.count;
  for (int64_t i = 0; i < count; ++i) {
    result[i] = rowwise::select_of(condition[i], if_so[i], if_not[i]);
  }
}

// clang-format off
template <typename Target>
void map_strip(rowwise::Op op, const StripOperands& strip, float* result) {
  switch (op) {
#define LOCKSTEP_UNARY(op, name) \
    case rowwise::Op::op: return map_unary<Target, rowwise::name##_of>(strip, result);
#define LOCKSTEP_BINARY(op, name) \
    case rowwise::Op::op: return map_binary<Target, rowwise::name##_of>(strip, result);
    LOCKSTEP_UNARY_PRIMITIVES(LOCKSTEP_UNARY) LOCKSTEP_BINARY_PRIMITIVES(LOCKSTEP_BINARY)
#undef LOCKSTEP_UNARY
#undef LOCKSTEP_BINARY
    default: return map_select<Target>(strip, result);
  }
}
// clang-format on

// In the order that expression.h gives.
template <typename Target, float (*kJoin)(float, float)>
float reduce_group(const float* __restrict values, int64_t width) {
  float partials[rowwise::kPartials];
  int64_t count = width < rowwise::kPartials ? width : rowwise::kPartials;
  __builtin_memcpy(partials, values, count * sizeof(float));
  for (int64_t first = count; first < width; first += rowwise::kPartials) {
    const int64_t length = width - first < count ? width - first : count;
    for (int64_t i = 0; i < length; ++i) {
      partials[i] = kJoin(partials[i], values[first + i]);
    }
  }
#pragma GCC unroll 8
  for (int64_t distance = rowwise::kPartials / 2; distance > 0; distance /= 2) {
    for (int64_t i = 0; i < count - distance; ++i) {
      partials[i] = kJoin(partials[i], partials[i + distance]);
    }
    count = count < distance ? count : distance;
  }
  return partials[0];
}

template <typename Target>
void reduce_groups(rowwise::Op op, const float* values, int64_t groups, int64_t width,
                   float* results) {
  for (int64_t group = 0; group < groups; ++group, values += width) {
    results[group] = op == rowwise::Op::kSum
                         ? reduce_group<Target, rowwise::add_of>(values, width)
                         : reduce_group<Target, rowwise::maximum_of>(values, width);
  }
}

template <typename Target>
void drop(const float* __restrict values, int64_t count, uint32_t seed, uint32_t first_index,
          double probability, float* __restrict result) {
  const uint32_t threshold = rowwise::dropout_threshold(probability);
  const float gain = rowwise::dropout_gain(probability);
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t index = first_index + static_cast<uint32_t>(i);
    result[i] = values[i] * rowwise::dropout_factor(seed, index, threshold, gain);
  }
}

// Groups are often too short to pay for a call of memcpy.
template <typename Target>
__attribute__((no_builtin("memcpy"))) void copy_groups(const GroupCopy& copy,
                                                       const float* __restrict source,
                                                       float* __restrict result) {
  const auto [groups, count, from, to] = copy;
  const bool is_dense = from.between_floats == 1 && to.between_floats == 1;
  const int64_t in_vectors = is_dense ? count - count % Target::kLanes : 0;
  for (int64_t group = 0; group < groups; ++group) {
    for (int64_t i = 0; i < in_vectors; i += Target::kLanes) {
      __builtin_memcpy(result + i, source + i, Target::kLanes * sizeof(float));
    }
    for (int64_t i = in_vectors; i < count; ++i) {
      result[i * to.between_floats] = source[i * from.between_floats];
    }
    source += from.between_groups;
    result += to.between_groups;
  }
}

template <typename Target>
void fill_groups(const float* __restrict values, int64_t groups, int64_t width,
                 float* __restrict result) {
  for (int64_t group = 0; group < groups; ++group, result += width) {
    for (int64_t i = 0; i < width; ++i) {
      result[i] = values[group];
    }
  }
}

}  // namespace lockstep::cpu::simd

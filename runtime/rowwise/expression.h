// What `ls.rowwise` computes, in a form that the compiler, plans and every device share.
//
// A token's features are G groups side by side, and the expression runs once for each group of each
// token. Each node stands for `width` floats of one group. G is not part of the expression: it
// follows from the tensors, so one expression serves any shard of them. For example, with 9 heads
// of 64 features, a norm of each head has width 64 and G = 9, a norm of the whole token has width
// 576 and G = 1, and a sum of two tensors has width 1 and G = 576.
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace lockstep::rowwise {

// The functions of single floats, as X(Op, name). scalar_functions.h defines `name`_of for each.
// clang-format off
#define LOCKSTEP_UNARY_PRIMITIVES(X)                                                              \
  X(kNegate, negate) X(kAbs, abs) X(kSqrt, sqrt) X(kExp, exp) X(kExpm1, expm1) X(kLog, log)       \
  X(kLog1p, log1p) X(kTanh, tanh) X(kSigmoid, sigmoid) X(kSoftplus, softplus) X(kErf, erf)        \
  X(kSin, sin) X(kCos, cos) X(kToBfloat16, to_bfloat16) X(kToFloat16, to_float16)                 \
  X(kDetach, detach)
#define LOCKSTEP_BINARY_PRIMITIVES(X)                                                             \
  X(kAdd, add) X(kSubtract, subtract) X(kMultiply, multiply) X(kDivide, divide)                   \
  X(kMaximum, maximum) X(kGreater, greater) X(kEqual, equal)
// clang-format on

enum class Op : uint8_t {
  // Inputs. A grouped one has G × width elements, and a shared one has width, for all groups.
  kToken,         // Grouped, with other values for each token.
  kSharedToken,   // Such as the angles that turn all heads.
  kWeight,        // Grouped, and the same for all tokens.
  kSharedWeight,  // Such as the weight of a norm of each head, or a scalar.
  kNoise,         // An int32 for each token, which only kDropout reads.

  kNumber,

// Element by element. An operand has the node's width, or width 1 and is repeated.
#define LOCKSTEP_ENUMERATOR(op, name) op,
  LOCKSTEP_UNARY_PRIMITIVES(LOCKSTEP_ENUMERATOR) LOCKSTEP_BINARY_PRIMITIVES(LOCKSTEP_ENUMERATOR)
#undef LOCKSTEP_ENUMERATOR
      kSelect,  // The second operand where the first is not zero, else the third.

  // Of a value and the noise. Element i of group g has the index (shard × G + g) × width + i.
  kDropout,

  // Of a group, to width 1. Element i goes into partial i mod kPartials, in ascending order. Then,
  // for d = kPartials / 2, kPartials / 4 and so on to 1, partial i + d goes into partial i. A
  // partial without elements is left out.
  kSum,
  kMax,

  kExpand,  // Repeats a value of width 1.
  kTake,    // Element i is the operand's element start + i × step.
  kPlace,   // The reverse. All other elements are -0, so adding them changes nothing.
};
inline constexpr int kOpCount = static_cast<int>(Op::kPlace) + 1;

inline constexpr int64_t kPartials = 256;

// Limits, so that a device can hold a group's values.
inline constexpr int64_t kMostNodes = 4096;
inline constexpr int64_t kMostTensors = 16;  // Inputs and results together.
inline constexpr int64_t kMostWidth = int64_t{1} << 18;
inline constexpr int64_t kMostFloats = int64_t{1} << 24;  // The widths of all nodes together.

std::string_view name_of(Op op);
int operand_count(Op op);

constexpr bool is_input(Op op) { return op <= Op::kNoise; }
constexpr bool is_grouped(Op op) { return op == Op::kToken || op == Op::kWeight; }
constexpr bool is_weight(Op op) { return op == Op::kWeight || op == Op::kSharedWeight; }
constexpr bool is_primitive(Op op) { return op > Op::kNumber && op <= Op::kSelect; }
constexpr bool is_reduction(Op op) { return op == Op::kSum || op == Op::kMax; }

struct Node {
  Op op = Op::kNumber;
  int64_t width = 1;
  std::array<int, 3> operands = {};  // Earlier nodes.
  int64_t start = 0;                 // Of kTake and kPlace. For kDropout, its site.
  int64_t step = 0;
  // The value of kNumber, or the probability of kDropout. As bits, so that -0 is not 0.
  uint64_t number_bits = 0;

  double number() const { return std::bit_cast<double>(number_bits); }
  std::span<const int> used() const { return std::span(operands).first(operand_count(op)); }

  auto operator<=>(const Node&) const = default;
};

// Builder makes one. Every node is used. Results are grouped, and are rounded to their tensors.
struct Expression {
  std::vector<Node> nodes;  // The inputs come first, in the order of their tensors.
  std::vector<int> results;

  std::span<const Node> inputs() const;
  int64_t result_width(size_t result) const { return nodes[results[result]].width; }
  int64_t widest() const;
  bool has(Op op) const;

  bool is_pointwise() const { return widest() == 1; }
  bool is_identity() const { return nodes.size() == 1 && nodes.front().op == Op::kToken; }
  bool is_within_limits() const;
  // A group whose grouped inputs are zeros gives zeros, if the other inputs are finite.
  bool keeps_zeros() const;

  bool operator==(const Expression&) const = default;
};

}  // namespace lockstep::rowwise

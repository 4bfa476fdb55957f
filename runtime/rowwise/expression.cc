#include "runtime/rowwise/expression.h"

#include <algorithm>
#include <optional>

#include "runtime/rowwise/scalar_functions.h"

namespace lockstep::rowwise {
namespace {

using Known = std::optional<float>;

// clang-format off
#define LOCKSTEP_NAME(op, name) #name,
constexpr std::array<std::string_view, kOpCount> kNames = {
    "token", "shared_token", "weight", "shared_weight", "noise", "number",
    LOCKSTEP_UNARY_PRIMITIVES(LOCKSTEP_NAME) LOCKSTEP_BINARY_PRIMITIVES(LOCKSTEP_NAME)
    "select", "dropout", "sum", "max", "expand", "take", "place"};
#undef LOCKSTEP_NAME

float primitive_of(Op op, float first, float second, float third) {
  switch (op) {
#define LOCKSTEP_UNARY(op, name) case Op::op: return name##_of(first);
#define LOCKSTEP_BINARY(op, name) case Op::op: return name##_of(first, second);
    LOCKSTEP_UNARY_PRIMITIVES(LOCKSTEP_UNARY) LOCKSTEP_BINARY_PRIMITIVES(LOCKSTEP_BINARY)
#undef LOCKSTEP_UNARY
#undef LOCKSTEP_BINARY
    default: return select_of(first, second, third);
  }
}
// clang-format on

// The value of all of the node's elements in a group of zeros, if the earlier nodes' tell it.
Known value_among_zeros(const Node& node, const std::vector<Known>& known) {
  if (is_input(node.op)) {
    return is_grouped(node.op) ? Known(0) : std::nullopt;
  }
  if (node.op == Op::kNumber) {
    return static_cast<float>(node.number());
  }
  const auto operand = [&](size_t index) { return known[node.operands[index]]; };
  if (!is_primitive(node.op)) {
    return operand(0) == 0 || node.op == Op::kExpand ? operand(0) : std::nullopt;
  }
  if (std::ranges::all_of(node.used(), [&](int used) { return known[used].has_value(); })) {
    return primitive_of(node.op, *operand(0), operand(1).value_or(0), operand(2).value_or(0));
  }
  return std::nullopt;
}

}  // namespace

std::string_view name_of(Op op) { return kNames[static_cast<int>(op)]; }

int operand_count(Op op) {
  if (op <= Op::kNumber) {
    return 0;
  }
  if (op == Op::kSelect) {
    return 3;
  }
  return op >= Op::kAdd && op <= Op::kDropout ? 2 : 1;
}

std::span<const Node> Expression::inputs() const {
  return {nodes.begin(), std::ranges::find_if_not(nodes, is_input, &Node::op)};
}

int64_t Expression::widest() const { return std::ranges::max(nodes, {}, &Node::width).width; }

bool Expression::has(Op op) const { return std::ranges::count(nodes, op, &Node::op) > 0; }

bool Expression::is_within_limits() const {
  int64_t floats = 0;
  for (const Node& node : nodes) {
    floats += node.width;
  }
  return std::ssize(nodes) <= kMostNodes && widest() <= kMostWidth && floats <= kMostFloats &&
         std::ssize(inputs()) + std::ssize(results) <= kMostTensors;
}

bool Expression::keeps_zeros() const {
  std::vector<Known> known;
  std::vector<bool> varies_by_group;
  for (const Node& node : nodes) {
    const auto is_zero = [&](int operand) { return known[operand] == 0; };
    const auto varies = [&](int operand) -> bool { return varies_by_group[operand]; };
    // A shared factor that is not finite spoils the real groups too, so it hides nothing.
    const auto is_harmless = [&](int operand) { return is_zero(operand) || !varies(operand); };
    const Known value = value_among_zeros(node, known);
    const bool has_zero_factor = node.op == Op::kMultiply &&
                                 std::ranges::any_of(node.used(), is_zero) &&
                                 std::ranges::all_of(node.used(), is_harmless);
    known.push_back(!value && has_zero_factor ? Known(0) : value);
    varies_by_group.push_back(is_grouped(node.op) || std::ranges::any_of(node.used(), varies));
  }
  return std::ranges::all_of(results, [&](int result) { return known[result] == 0; });
}

}  // namespace lockstep::rowwise

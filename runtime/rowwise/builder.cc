#include "runtime/rowwise/builder.h"

#include <algorithm>

#include "common/check.h"

namespace lockstep::rowwise {
namespace {

// Whether `count` elements at `step` from `start` lie among `width`.
bool lies_within(const Node& node, int64_t count, int64_t width) {
  return node.start >= 0 && node.start < width && node.step >= 1 && count >= 1 &&
         count - 1 <= (width - 1 - node.start) / node.step;
}

}  // namespace

Value Builder::input(Op kind, int64_t width) {
  LOCKSTEP_CHECK(is_input(kind) && width >= 1);
  inputs_.push_back(static_cast<int>(nodes_.size()));
  nodes_.push_back({kind, width});
  return {this, inputs_.back()};
}

Value Builder::number(double value) {
  const double nearest = static_cast<float>(value);
  return intern({.op = Op::kNumber, .number_bits = std::bit_cast<uint64_t>(nearest)});
}

bool Builder::fits(const Node& node) const {
  int64_t widest = 1;
  for (size_t index = 0; index < node.used().size(); ++index) {
    const Node& operand = nodes_[node.operands[index]];
    const bool takes_noise = node.op == Op::kDropout && index == 1;
    if ((operand.op == Op::kNoise) != takes_noise ||
        (widest > 1 && operand.width > 1 && operand.width != widest)) {
      return false;
    }
    widest = std::max(widest, operand.width);
  }
  switch (node.op) {
    case Op::kDropout:
      return node.number() >= 0 && node.number() < 1 && node.start >= 0;
    case Op::kExpand:
      return node.width >= 1 && (widest == 1 || widest == node.width);
    case Op::kTake:
      return lies_within(node, node.width, widest);
    case Op::kPlace:
      return lies_within(node, widest, node.width);
    default:
      return !is_input(node.op);
  }
}

Value Builder::add(Node node) {
  LOCKSTEP_CHECK(fits(node));
  if (node.op == Op::kNumber) {
    return number(node.number());
  }
  if (is_primitive(node.op)) {
    return add_primitive(node);
  }
  const Value operand = {this, node.operands.front()};
  if (node.op == Op::kDropout) {
    node.width = operand.width();
    return intern(node);
  }
  node.width = is_reduction(node.op) ? 1 : node.width;
  return node.width == operand.width() ? operand : intern(node);
}

// Primitives repeat narrow operands themselves, so what is only repeated is computed once.
Value Builder::add_primitive(Node node) {
  int64_t full_width = 1;
  node.width = 1;
  for (int& operand : std::span(node.operands).first(operand_count(node.op))) {
    full_width = std::max(full_width, nodes_[operand].width);
    operand = nodes_[operand].op == Op::kExpand ? nodes_[operand].operands.front() : operand;
    node.width = std::max(node.width, nodes_[operand].width);
  }
  return expand(intern(node), full_width);
}

Value Builder::intern(const Node& node) {
  const auto [found, is_new] = known_.try_emplace(node, static_cast<int>(nodes_.size()));
  if (is_new) {
    nodes_.push_back(node);
  }
  return {this, found->second};
}

std::vector<Value> Builder::splice(const Expression& expression, std::span<const Value> inputs,
                                   int64_t merged) {
  LOCKSTEP_CHECK(inputs.size() == expression.inputs().size());
  LOCKSTEP_CHECK(merged == 1 || expression.is_pointwise());
  std::vector<Value> values(inputs.begin(), inputs.end());
  for (Node node : std::span(expression.nodes).subspan(inputs.size())) {
    for (int& operand : std::span(node.operands).first(operand_count(node.op))) {
      operand = values[operand].index;
    }
    if (node.op == Op::kDropout) {
      node.operands[0] = expand({this, node.operands[0]}, node.width * merged).index;
    }
    values.push_back(add(node));
  }
  std::vector<Value> results;
  results.reserve(expression.results.size());
  for (const int result : expression.results) {
    results.push_back(expand(values[result], expression.nodes[result].width * merged));
  }
  return results;
}

std::vector<int> Builder::needed_for(std::span<const Value> results) const {
  std::vector<int> order;
  std::vector<bool> is_seen(nodes_.size());
  const auto visit = [&](const auto& self, int index) -> void {
    if (is_seen[index]) {
      return;
    }
    is_seen[index] = true;
    for (const int operand : nodes_[index].used()) {
      self(self, operand);
    }
    order.push_back(index);
  };
  for (const Value result : results) {
    visit(visit, result.index);
  }
  return order;
}

Built Builder::finish(std::span<const Value> results) const {
  std::vector<int> order = needed_for(results);
  const auto is_an_input = [&](int index) { return is_input(nodes_[index].op); };
  std::vector<int> inputs;
  std::ranges::copy_if(inputs_, std::back_inserter(inputs),
                       [&](int index) { return std::ranges::count(order, index) > 0; });
  std::erase_if(order, is_an_input);
  order.insert(order.begin(), inputs.begin(), inputs.end());

  Built built;
  std::vector<int> renumbered(nodes_.size());
  for (const int index : order) {
    renumbered[index] = static_cast<int>(built.expression.nodes.size());
    Node& node = built.expression.nodes.emplace_back(nodes_[index]);
    for (int& operand : std::span(node.operands).first(operand_count(node.op))) {
      operand = renumbered[operand];
    }
    if (is_input(node.op)) {
      built.inputs.push_back(static_cast<int>(std::ranges::find(inputs_, index) - inputs_.begin()));
    }
  }
  for (const Value result : results) {
    built.expression.results.push_back(renumbered[result.index]);
  }
  return built;
}

Value apply(Op op, std::initializer_list<Term> operands) {
  const auto* first = std::ranges::find_if(
      operands, [](const Term& term) { return term.value.builder != nullptr; });
  LOCKSTEP_CHECK(first != operands.end() && std::ssize(operands) == operand_count(op));
  Builder& builder = *first->value.builder;
  Node node = {op};
  std::ranges::transform(operands, node.operands.begin(), [&](const Term& term) {
    return term.value.builder != nullptr ? term.value.index : builder.number(term.number).index;
  });
  return builder.add(node);
}

Value expand(Value x, int64_t width) { return x.builder->add({Op::kExpand, width, {x.index}}); }

Value take(Value x, int64_t start, int64_t step, int64_t count) {
  return x.builder->add({Op::kTake, count, {x.index}, start, step});
}

Value place(Value x, int64_t start, int64_t step, int64_t width) {
  return x.builder->add({Op::kPlace, width, {x.index}, start, step});
}

Value dropout(Value x, Value noise, int64_t site, double probability) {
  return x.builder->add({.op = Op::kDropout,
                         .operands = {x.index, noise.index},
                         .start = site,
                         .number_bits = std::bit_cast<uint64_t>(probability)});
}

Value rounded(Value x, ElementType type) {
  if (type == ElementType::kFloat32) {
    return x;
  }
  return apply(type == ElementType::kBfloat16 ? Op::kToBfloat16 : Op::kToFloat16, {x});
}

}  // namespace lockstep::rowwise

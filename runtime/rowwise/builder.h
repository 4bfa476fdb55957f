// Makes expressions. Equal nodes are made once, and nothing is rewritten that could change a bit.
#pragma once

#include <map>

#include "common/element_type.h"
#include "runtime/rowwise/expression.h"

namespace lockstep::rowwise {

class Builder;

struct Value {
  Builder* builder = nullptr;
  int index = 0;

  Node node() const;
  int64_t width() const { return node().width; }
  Value operand(size_t number) const { return {builder, node().operands[number]}; }
};

struct Built {
  Expression expression;
  // For each of its inputs, which call of Builder::input() made it. The others were not needed.
  std::vector<int> inputs;

  template <typename Tensors>
  auto needed_of(const Tensors& tensors) const {
    std::vector<std::decay_t<decltype(tensors[0])>> needed;
    needed.reserve(inputs.size());
    for (const int input : inputs) {
      needed.push_back(tensors[input]);
    }
    return needed;
  }
};

class Builder {
 public:
  Builder() = default;
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Value input(Op kind, int64_t width = 1);
  // It is rounded to a float.
  Value number(double value);

  // Whether the node's operands and settings go together. The width matters only for kExpand,
  // kTake and kPlace, and is worked out for the others.
  bool fits(const Node& node) const;
  // The node must fit.
  Value add(Node node);

  // Repeats `expression` on `inputs`, and returns its results. A pointwise expression may take
  // `merged` of its groups as one, and its grouped inputs are then that wide.
  std::vector<Value> splice(const Expression& expression, std::span<const Value> inputs,
                            int64_t merged = 1);

  // What `results` depend on, operands first. The order follows from their structure alone.
  std::vector<int> needed_for(std::span<const Value> results) const;
  Built finish(std::span<const Value> results) const;
  Built finish(Value result) const { return finish({&result, 1}); }

  const Node& node(int index) const { return nodes_[index]; }

 private:
  Value add_primitive(Node node);
  Value intern(const Node& node);

  std::vector<Node> nodes_;
  std::vector<int> inputs_;
  std::map<Node, int> known_;
};

inline Node Value::node() const { return builder->node(index); }

// A value, or a number, so that formulas can mix the two.
struct Term {
  Term(Value value) : value(value) {}
  Term(double number) : number(number) {}

  Value value;
  double number = 0;
};

// A primitive or a reduction. At least one operand is a value.
Value apply(Op op, std::initializer_list<Term> operands);

inline Value operator+(Term left, Term right) { return apply(Op::kAdd, {left, right}); }
inline Value operator-(Term left, Term right) { return apply(Op::kSubtract, {left, right}); }
inline Value operator*(Term left, Term right) { return apply(Op::kMultiply, {left, right}); }
inline Value operator/(Term left, Term right) { return apply(Op::kDivide, {left, right}); }
inline Value operator>(Term left, Term right) { return apply(Op::kGreater, {left, right}); }
inline Value operator-(Value x) { return apply(Op::kNegate, {x}); }
inline Value sum(Value x) { return apply(Op::kSum, {x}); }

Value expand(Value x, int64_t width);
Value take(Value x, int64_t start, int64_t step, int64_t count);
Value place(Value x, int64_t start, int64_t step, int64_t width);
Value dropout(Value x, Value noise, int64_t site, double probability);
// As a tensor of `type` would hold it.
Value rounded(Value x, ElementType type);

}  // namespace lockstep::rowwise

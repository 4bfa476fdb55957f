// One launch of a kernel, in a form that every device takes.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/device/tensor_view.h"
#include "runtime/rowwise/expression.h"

namespace lockstep {

// Doubles hold every integer that an attribute needs.
struct KernelAttribute {
  std::string name;
  std::vector<double> values;

  KernelAttribute(std::string name, std::vector<double> values)
      : name(std::move(name)), values(std::move(values)) {}
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  KernelAttribute(std::string name, Number value)
      : name(std::move(name)), values{static_cast<double>(value)} {}
};

// Consecutive tokens that go through one matrix of a stack. See expert_operands.h.
struct TokenGroup {
  int64_t matrix = 0;
  int64_t first = 0;
  int64_t count = 0;
};

// A kernel has the name, operands, results and attributes of its op in dialects/tensor/ops.td.
// An operand that the op updates in place is listed only among the outputs. A kernel that adds to
// a weight's gradient has one more output, the word that it sets on a bad contribution. For a
// fixed-point gradient it also has more inputs: the step's number of its contributions, and then
// the loss scale if there is one. Any kernel with a `gradient_index` has that gradient's bits after
// the point as its last input.
struct KernelCall {
  std::string kernel;
  std::vector<TensorView> inputs;
  std::vector<TensorView> outputs;
  std::vector<KernelAttribute> attributes;
  std::span<std::byte> workspace;
  // Which shard this rank holds, for kernels that need global indices, such as a token's id.
  int64_t shard_index = 0;
  int64_t shard_count = 1;
  // Of the kernels in rowwise_call.h.
  std::shared_ptr<const rowwise::Expression> expression;
  std::vector<TokenGroup> groups;

  bool has(const char* name) const;
  // The attribute must be there.
  const std::vector<double>& numbers(const char* name) const;
  double number(const char* name) const { return numbers(name).at(0); }
  int64_t integer(const char* name) const { return static_cast<int64_t>(number(name)); }
};

}  // namespace lockstep

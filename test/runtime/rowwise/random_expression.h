// Seeded random expressions that use every op, and tensors for them.
#pragma once

#include <optional>
#include <random>

#include "runtime/rowwise/builder.h"
#include "test/runtime/kernels/kernel_runner.h"

namespace lockstep::testing {

inline constexpr int kRandomExpressions = 1000;

// It has one result, whose values stay moderate for inputs in ±1. With `has_roundings` it may hold
// ops whose derivative is by design not their slope.
rowwise::Expression random_expression(int seed, bool has_roundings);

// The gradient of that input, from the inputs that it needs and then the result's gradient, which
// counts as one more input. Empty if it is zero.
std::optional<rowwise::Built> gradient_expression(const rowwise::Expression& expression,
                                                  size_t input);

// Two rows, of which the second is not full. Each float tensor has `type`.
Tensors random_inputs(const rowwise::Expression& expression, int64_t groups,
                      ElementType type = ElementType::kFloat32);
Tensors blank_results(const rowwise::Expression& expression, int64_t groups,
                      ElementType type = ElementType::kFloat32);

}  // namespace lockstep::testing

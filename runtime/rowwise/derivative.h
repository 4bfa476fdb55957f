// Reverse-mode differentiation within an expression.
#pragma once

#include <optional>

#include "runtime/rowwise/builder.h"

namespace lockstep::rowwise {

// The gradient of `input` in one group, where `gradient` is that of `result`. Empty if it is zero
// everywhere. What it needs of the forward pass is computed again, and roundings have slope 1.
std::optional<Value> derivative(Value result, Value gradient, Value input);

}  // namespace lockstep::rowwise

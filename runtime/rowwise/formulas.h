// The functions that both the front end and the kernels with names are made of.
#pragma once

#include "runtime/rowwise/builder.h"

namespace lockstep::rowwise {

Value silu(Value x);
// The approximation by tanh.
Value gelu(Value x);
Value log_sigmoid(Value x);
// ln(1 - exp(x))
Value log_complement(Value x);

Value mean(Value x);
Value center(Value x);
Value rms_norm(Value x, Value weight, double epsilon);

// Side by side.
Value join(std::span<const Value> parts);

// `angles` has cosines, then sines. Pair i is elements i and i + pairs of the head or, if it is
// interleaved, 2i and 2i + 1. Elements that the angles do not reach stay as they are.
Value rotary(Value head, Value angles, bool is_interleaved);

}  // namespace lockstep::rowwise

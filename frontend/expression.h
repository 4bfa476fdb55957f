// A rowwise op from its text, for models that are not written in C++.
#pragma once

#include <string>

#include "frontend/tensor.h"

namespace lockstep {

// `text` is in the form of runtime/rowwise/text.h, with an input for each operand and one result.
// That has `features`, in float32 or in the job's precision.
Tensor apply_expression(const std::string& text, const std::vector<Tensor>& operands,
                        int64_t features, bool is_float32);

}  // namespace lockstep

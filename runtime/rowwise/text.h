// An expression as text, which is how IR and plans hold it:
//
//   v1: a = token 64; b = multiply a a; c = sum b; d = divide a c; return d
//
// Operands come first, and then an input's width, a number's value, `expand`'s width, the start,
// step and width of `take` and `place`, or the site and probability of `dropout`. What a version's
// text means never changes.
#pragma once

#include <string>

#include "common/status.h"
#include "runtime/rowwise/expression.h"

namespace lockstep::rowwise {

std::string to_text(const Expression& expression);

// An error's message goes on from "The expression".
absl::StatusOr<Expression> from_text(std::string_view text);

}  // namespace lockstep::rowwise

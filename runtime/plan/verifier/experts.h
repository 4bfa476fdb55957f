#pragma once

#include "runtime/plan/verifier/site.h"
#include "runtime/rowwise/expression.h"

namespace lockstep::verifier {

// Whether the expression of an instruction on experts has the inputs and results that
// runtime/experts gives it. The instruction must fit its signature. Empty if it has.
std::string fault_of_activation(const plan::Instruction& instruction,
                                const rowwise::Expression& expression);

}  // namespace lockstep::verifier

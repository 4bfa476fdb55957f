// Holds the tensors of a rowwise instruction against the widths in its expression.
#pragma once

#include "runtime/plan/verifier/site.h"
#include "runtime/rowwise/expression.h"

namespace lockstep::verifier {

// Ends the sentence that Site::describe() starts. The instruction must fit its signature.
std::string fault_of_groups(const plan::Instruction& instruction,
                            const rowwise::Expression& expression);

}  // namespace lockstep::verifier

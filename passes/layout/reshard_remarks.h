// Remarks on reshards that annotations force, and that their author is unlikely to have meant.
//
// Meant are: the gathers and scatters of sequence parallelism, a gather that an annotation asks
// for, a gather among ranks that outnumber the heads, and ZeRO's.
#pragma once

#include "passes/layout/factor_sharding.h"

namespace lockstep {

// For an operand that its op cannot take as it is.
void remark_on_conflict(mlir::OpOperand& operand, const dist::FactorRule& rule,
                        const FactorSharding& split);

// For an annotation that moves a split to another dimension.
void remark_on_conflict(dist::ConstrainOp constraint);

}  // namespace lockstep

// Lets ranks share a rowwise op that sums over all of a token's features, as a norm does.
#pragma once

#include "passes/dimension_classes.h"

namespace lockstep {

// Into how many grains the op's sums and maxima are to be cut. 1 for any other kind of op.
int64_t grains_of_token_sums(mlir::Operation* op, const DimensionClasses& classes, int64_t grains);

// Each sum or maximum gets an op that finds it for each grain. The op then takes a grain as its
// group, and joins those statistics, which are all that has to be gathered.
void cut_token_sums(mlir::Operation* op, int64_t grains);

}  // namespace lockstep

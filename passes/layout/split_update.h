// The part of dist-split-stages that deals out the globals and the update.
#pragma once

#include "passes/passes.h"

namespace lockstep {

// `stages` have their other functions already. Each gets the weights that those use, with all that
// follows them and the ops of `@update` that concern them, and a copy of every other global and op.
// Sums are added up over the stages where they are read.
void split_globals_and_update(mlir::ModuleOp step, llvm::ArrayRef<mlir::ModuleOp> stages);

}  // namespace lockstep

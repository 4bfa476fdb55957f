// The passes. passes.td describes each.
#pragma once

#include "mlir/Pass/Pass.h"

#include "dialects/tensor/dialect.h"

namespace lockstep {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/passes.h.inc"

// The ops of all functions in order, as a list that stays valid while ops are added.
inline llvm::SmallVector<mlir::Operation*> step_ops(mlir::ModuleOp module) {
  llvm::SmallVector<mlir::Operation*> ops;
  for (auto function : module.getOps<mlir::func::FuncOp>()) {
    for (mlir::Operation& op : function.getOps()) {
      ops.push_back(&op);
    }
  }
  return ops;
}

}  // namespace lockstep

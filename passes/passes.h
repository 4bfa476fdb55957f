// The passes. passes.td describes each.
#pragma once

#include "mlir/Pass/Pass.h"

#include "dialects/tensor/dialect.h"

namespace lockstep {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/passes.h.inc"

// Gradients go straight to the value behind an annotation. If they stopped at it, they would add
// up in another order, and a plan could change the bits.
inline mlir::Value without_annotations(mlir::Value value) {
  while (auto constraint = value.getDefiningOp<dist::ConstrainOp>()) {
    value = constraint.getInput();
  }
  return value;
}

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

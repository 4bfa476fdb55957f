// Numbers the tensors of a step, so that those that must agree in shape and sharding have one
// number: a global, its loads, and the globals that follow it.
#pragma once

#include "passes/passes.h"

namespace lockstep {

class TensorNodes {
 public:
  TensorNodes(mlir::ModuleOp module, const mlir::SymbolTable& symbols) {
    for (ls::GlobalOp global : module.getOps<ls::GlobalOp>()) {
      if (!global.getFollows()) {
        of_global_[global] = add(global.getType());
      }
    }
    for (ls::GlobalOp global : module.getOps<ls::GlobalOp>()) {
      if (global.getFollows()) {
        const int leader = of(symbols.lookup<ls::GlobalOp>(*global.getFollows()));
        of_global_[global] = leader;
      }
    }
    for (mlir::Operation* op : step_ops(module)) {
      const ls::GlobalOp global = ls::accessed_global(op, symbols);
      for (const mlir::Value result : op->getResults()) {
        of_value_[result] = global ? of(global) : add(result.getType());
      }
    }
  }

  int count() const { return static_cast<int>(shapes_.size()); }
  int of(ls::GlobalOp global) const { return of_global_.at(global); }
  int of(mlir::Value value) const { return of_value_.at(value); }
  // As it was when the nodes were made.
  llvm::ArrayRef<int64_t> shape(int node) const { return shapes_[node]; }

 private:
  int add(mlir::Type type) {
    shapes_.push_back(mlir::cast<mlir::RankedTensorType>(type).getShape());
    return count() - 1;
  }

  llvm::DenseMap<mlir::Operation*, int> of_global_;
  llvm::DenseMap<mlir::Value, int> of_value_;
  llvm::SmallVector<llvm::ArrayRef<int64_t>> shapes_;
};

}  // namespace lockstep

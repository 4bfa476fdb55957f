#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_SUMBATCHINFIXEDPOINTPASS
#include "passes/passes.h.inc"

namespace {

mlir::RankedTensorType fixed_point(mlir::Type type) {
  return mlir::cast<mlir::RankedTensorType>(type).clone(
      mlir::IntegerType::get(type.getContext(), 64));
}

struct SumBatchInFixedPoint : impl::SumBatchInFixedPointPassBase<SumBatchInFixedPoint> {
  using SumBatchInFixedPointPassBase::SumBatchInFixedPointPassBase;

  void runOnOperation() override {
    const mlir::SymbolTable symbols(getOperation());
    for (ls::GlobalOp global : getOperation().getOps<ls::GlobalOp>()) {
      if (global.getRole() == ls::Role::Gradient) {
        global.setType(fixed_point(global.getType()));
      }
    }
    llvm::DenseMap<mlir::Operation*, llvm::SmallVector<ls::WeightGradientOpInterface>> writers;
    for (mlir::Operation* op : step_ops(getOperation())) {
      if (mlir::isa<ls::LoadOp>(op)) {
        op->getResult(0).setType(ls::accessed_global(op, symbols).getType());
      } else if (auto writer = mlir::dyn_cast<ls::WeightGradientOpInterface>(op)) {
        ls::GlobalOp global = ls::root_global(op->getOperands().back(), symbols);
        if (!global || global.getRole() != ls::Role::Gradient) {
          op->emitOpError("must add to a gradient global");
          signalPassFailure();
          return;
        }
        op->getResults().back().setType(global.getType());
        writers[global].push_back(writer);
      }
    }
    for (auto& [global, ops] : writers) {
      for (ls::WeightGradientOpInterface op : ops) {
        // The writers of a tied weight get equal shares of its range, so that a row's large
        // contribution is not held to the bound for single tokens.
        const int64_t per_row = op.getContributionsPerRow(dist::shape_of(op->getOperand(0))[1]);
        op.setContributions(rows * per_row * ops.size());
      }
    }
  }
};

}  // namespace
}  // namespace lockstep

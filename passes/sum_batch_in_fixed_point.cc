#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_SUMBATCHINFIXEDPOINTPASS
#include "passes/passes.h.inc"

namespace {

mlir::RankedTensorType fixed_point(mlir::Type type) {
  return mlir::cast<mlir::RankedTensorType>(type).clone(
      mlir::IntegerType::get(type.getContext(), 64));
}

mlir::FlatSymbolRefAttr count_input(mlir::SymbolTable& symbols, llvm::StringRef name) {
  auto input = symbols.lookup<ls::GlobalOp>(name);
  if (!input) {
    mlir::Builder builder(symbols.getOp());
    input = ls::add_global(symbols, symbols.getOp()->getLoc(), name, ls::Role::Input,
                           mlir::RankedTensorType::get({}, builder.getI64Type()));
    input.setSource(name);
  }
  return mlir::FlatSymbolRefAttr::get(input);
}

struct SumBatchInFixedPoint : impl::SumBatchInFixedPointPassBase<SumBatchInFixedPoint> {
  void runOnOperation() override {
    mlir::SymbolTable symbols(getOperation());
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
        writer.setContributionsAttr(count_input(symbols, writer.getContributionUnit()));
        writers[global].push_back(writer);
      }
    }
    for (auto& [global, ops] : writers) {
      for (ls::WeightGradientOpInterface op : ops) {
        // The writers of a tied weight get equal shares of its range, so that a row's large
        // contribution is not held to the bound for single tokens.
        op.setWriters(ops.size());
      }
    }
  }
};

}  // namespace
}  // namespace lockstep

#include "passes/gradient_type.h"

namespace lockstep {

#define GEN_PASS_DEF_SUMBATCHINFIXEDPOINTPASS
#include "passes/passes.h.inc"

namespace {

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
    set_gradient_type(getOperation(), mlir::IntegerType::get(&getContext(), 64));
    auto loss_scale = symbols.lookup<ls::GlobalOp>(step_names::kLossScale);
    llvm::DenseMap<mlir::Operation*, llvm::SmallVector<ls::WeightGradientOpInterface>> writers;
    for (mlir::Operation* op : step_ops(getOperation())) {
      if (auto writer = mlir::dyn_cast<ls::WeightGradientOpInterface>(op)) {
        ls::GlobalOp global = ls::root_global(op->getOperands().back(), symbols);
        if (!global || global.getRole() != ls::Role::Gradient) {
          op->emitOpError("must add to a gradient global");
          signalPassFailure();
          return;
        }
        writer.setLossScaleAttr(loss_scale ? mlir::FlatSymbolRefAttr::get(loss_scale) : nullptr);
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

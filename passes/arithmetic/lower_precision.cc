#include "passes/options.h"

namespace lockstep {

#define GEN_PASS_DEF_LOWERPRECISIONPASS
#include "passes/passes.h.inc"

namespace {

class PrecisionLowering {
 public:
  PrecisionLowering(mlir::ModuleOp module, mlir::Type element)
      : symbols_(module), element_(element) {
    for (ls::GlobalOp global : llvm::to_vector(module.getOps<ls::GlobalOp>())) {
      if (global.getRole() == ls::Role::Reference || global.getRole() == ls::Role::Frozen) {
        global.setType(ls::with_element(global.getType(), element));
      } else if (global.getRole() == ls::Role::Parameter) {
        add_rounded_copy(global);
      }
    }
  }

  void visit(mlir::Operation* op) {
    ls::GlobalOp global = ls::accessed_global(op, symbols_);
    ls::GlobalOp rounded = rounded_.lookup(global);
    const bool is_in_update =
        op->getParentOfType<mlir::func::FuncOp>().getName() == step_names::kUpdate;
    if (auto load = mlir::dyn_cast<ls::LoadOp>(op)) {
      global = rounded && !is_in_update ? rounded : global;
      load.setGlobal(global.getSymName());
      load.getResult().setType(global.getTensorType());
    } else if (rounded && mlir::isa<ls::StoreOp>(op)) {
      mlir::ImplicitLocOpBuilder builder(op->getLoc(), op);
      builder.setInsertionPointAfter(op);
      ls::store(builder, ls::create<ls::ConvertOp>(builder, rounded.getType(), op->getOperand(0)),
                rounded);
    }
  }

 private:
  void add_rounded_copy(ls::GlobalOp parameter) {
    ls::GlobalOp copy =
        ls::add_global(symbols_, parameter.getLoc(), "rounded." + parameter.getName(),
                       ls::Role::Rounded, ls::with_element(parameter.getType(), element_));
    copy.setFollows(parameter.getSymName());
    copy.setSourceAttr(parameter.getSourceAttr());
    copy.setMeanAttr(parameter.getMeanAttr());
    copy.setDeviationAttr(parameter.getDeviationAttr());
    rounded_[parameter] = copy;
  }

  mlir::SymbolTable symbols_;
  mlir::Type element_;
  llvm::DenseMap<mlir::Operation*, ls::GlobalOp> rounded_;
};

struct LowerPrecision : impl::LowerPrecisionPassBase<LowerPrecision> {
  using LowerPrecisionPassBase::LowerPrecisionPassBase;

  void runOnOperation() override {
    const mlir::Type element = float_type_named(getOperation(), type);
    if (!element) {
      signalPassFailure();
      return;
    }
    PrecisionLowering lowering(getOperation(), element);
    for (mlir::Operation* op : step_ops(getOperation())) {
      lowering.visit(op);
    }
  }
};

}  // namespace
}  // namespace lockstep

#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_KEEPEXPERTPRODUCTSPASS
#include "passes/passes.h.inc"

namespace {

constexpr char kKeepsName[] = "keeps";
// The kept products follow the gradient among the operands.
constexpr unsigned kFirstKeptOperand = 5;

// ZeRO gathers a stack anew for each op.
llvm::StringRef stack_of(mlir::Operation* op) {
  mlir::Operation* source = op->getOperand(ls::kStackOperand).getDefiningOp();
  while (source->getNumOperands() > 0) {
    source = source->getOperand(0).getDefiningOp();
  }
  auto load = mlir::dyn_cast<ls::LoadOp>(source);
  return load ? load.getGlobal() : "";
}

// Null if no forward op sorts the same tokens into the same slots.
ls::ExpertsOp forward_of(mlir::Operation* backward) {
  for (mlir::Operation* user : backward->getOperand(0).getUsers()) {
    auto forward = mlir::dyn_cast<ls::ExpertsOp>(user);
    if (forward && forward.getKept().empty() && forward.getChoices() == backward->getOperand(2) &&
        stack_of(forward) == stack_of(backward) &&
        forward.getStack().getType() == backward->getOperand(ls::kStackOperand).getType()) {
      return forward;
    }
  }
  return nullptr;
}

void keep(ls::ExpertsOp forward, mlir::Operation* backward) {
  mlir::ImplicitLocOpBuilder builder(forward.getLoc(), forward);
  const mlir::RankedTensorType input = forward.getInput().getType();
  const auto kept = mlir::RankedTensorType::get(
      {forward.getChoices().getType().getNumElements(),
       dist::shape_of(forward.getStack()).back() / input.getShape().back()},
      input.getElementType());
  forward.setKeeps(1);
  auto keeping =
      ls::create<ls::ExpertsOp>(builder, {forward.getResult().getType(), kept, kept},
                                forward->getOperands(), forward->getAttrDictionary().getValue());
  forward.getResult().replaceAllUsesWith(keeping.getResult());
  forward.erase();
  backward->insertOperands(kFirstKeptOperand, keeping.getKept());
  backward->setAttr(kKeepsName, keeping.getKeepsAttr());
}

struct KeepExpertProducts : impl::KeepExpertProductsPassBase<KeepExpertProducts> {
  void runOnOperation() override {
    for (mlir::Operation* op : llvm::filter_to_vector(
             step_ops(getOperation()), llvm::IsaPred<ls::ExpertsGradOp, ls::ExpertsInputGradOp>)) {
      const ls::ExpertsOp forward = op->hasAttr(dist::kPeerAxesName) ? nullptr : forward_of(op);
      if (forward) {
        keep(forward, op);
      }
    }
  }
};

}  // namespace
}  // namespace lockstep

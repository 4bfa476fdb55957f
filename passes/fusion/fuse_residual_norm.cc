#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_FUSERESIDUALNORMPASS
#include "passes/passes.h.inc"

namespace {

void fuse(ls::RmsNormOp norm) {
  auto sum = norm.getInput().getDefiningOp<ls::AddOp>();
  mlir::Operation* before = norm->getPrevNode();
  while (mlir::isa_and_present<ls::LoadOp>(before)) {
    before = before->getPrevNode();
  }
  if (!sum || before != sum) {
    return;
  }
  mlir::ImplicitLocOpBuilder builder(norm.getLoc(), norm);
  auto fused = ls::create<ls::AddRmsNormOp>(builder, {sum.getType(), norm.getType()},
                                            {sum.getLeft(), sum.getRight(), norm.getWeight()},
                                            norm->getAttrDictionary().getValue());
  norm.replaceAllUsesWith(fused.getNormed());
  norm.erase();
  sum.replaceAllUsesWith(fused.getSum());
  sum.erase();
}

struct FuseResidualNorm : impl::FuseResidualNormPassBase<FuseResidualNorm> {
  void runOnOperation() override {
    llvm::SmallVector<ls::RmsNormOp> norms;
    getOperation().walk([&](ls::RmsNormOp norm) { norms.push_back(norm); });
    llvm::for_each(norms, fuse);
  }
};

}  // namespace
}  // namespace lockstep

#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_CUTBLOCKSPASS
#include "passes/passes.h.inc"

namespace {

struct CutBlocks : impl::CutBlocksPassBase<CutBlocks> {
  using CutBlocksPassBase::CutBlocksPassBase;

  void runOnOperation() override {
    const mlir::Attribute size = mlir::Builder(&getContext()).getI64IntegerAttr(block);
    for (mlir::Operation* op : step_ops(getOperation())) {
      if (mlir::isa<ls::LinearWeightGradOp, ls::HeadGradOp, ls::HeadInputGradOp, ls::ExpertsGradOp>(
              op)) {
        op->setAttr(ls::kBlockName, size);
      }
    }
  }
};

}  // namespace
}  // namespace lockstep

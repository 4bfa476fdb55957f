#include "dialects/tensor/rowwise.h"
#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_MERGESIBLINGSPASS
#include "passes/passes.h.inc"

namespace {

void merge(ls::RowwiseOp sum) {
  if (!ls::is_sum(sum)) {
    return;
  }
  // Autodiff puts the earlier layer's gradient on the right. Siblings go in their forward order.
  auto first = sum->getOperand(1).getDefiningOp<ls::LinearInputGradOp>();
  auto second = sum->getOperand(0).getDefiningOp<ls::LinearInputGradOp>();
  if (!first || !second || !first->hasOneUse() || !second->hasOneUse() || !first.getGrains() ||
      first.getGrains() != second.getGrains()) {
    return;
  }
  llvm::SmallVector<mlir::Value> operands;
  for (const mlir::OperandRange part :
       {first.getGradients(), second.getGradients(), first.getWeights(), second.getWeights()}) {
    llvm::append_range(operands, part);
  }
  mlir::ImplicitLocOpBuilder builder(first.getLoc(), sum);
  sum->replaceAllUsesWith(ls::create<ls::LinearInputGradOp>(
      builder, sum->getResultTypes(), operands, {{ls::kGrainsName, first.getGrainsAttr()}}));
  sum.erase();
  first.erase();
  second.erase();
}

struct MergeSiblings : impl::MergeSiblingsPassBase<MergeSiblings> {
  void runOnOperation() override { getOperation().walk(merge); }
};

}  // namespace
}  // namespace lockstep

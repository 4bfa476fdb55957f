#include "passes/passes.h"

namespace lockstep {

#define GEN_PASS_DEF_FUSESWIGLUPASS
#include "passes/passes.h.inc"

namespace {

bool reads_gate_between(ls::SiluOp silu, ls::MultiplyOp product) {
  const auto is_gate = [&](mlir::Value value) {
    return without_annotations(value) == without_annotations(silu.getInput());
  };
  return llvm::any_of(llvm::make_range(std::next(silu->getIterator()), product->getIterator()),
                      [&](mlir::Operation& op) { return llvm::any_of(op.getOperands(), is_gate); });
}

void fuse(ls::MultiplyOp product) {
  for (const unsigned side : {0U, 1U}) {
    auto silu = product->getOperand(side).getDefiningOp<ls::SiluOp>();
    if (!silu || !silu->hasOneUse() || reads_gate_between(silu, product)) {
      continue;
    }
    mlir::ImplicitLocOpBuilder builder(product.getLoc(), product);
    product->replaceAllUsesWith(ls::create<ls::SwigluOp>(
        builder, product.getType(), {silu.getInput(), product->getOperand(1 - side)}));
    product.erase();
    silu.erase();
    return;
  }
}

struct FuseSwiglu : impl::FuseSwigluPassBase<FuseSwiglu> {
  void runOnOperation() override { getOperation().walk(fuse); }
};

}  // namespace
}  // namespace lockstep
